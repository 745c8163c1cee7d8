"""`log`, against real event files and a real local MLflow store."""

import logging
import os

import pytest
from running import run_in_process
from simulation import SimulatedRunner, make_document
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory, handlers, environment = (
        tmp_path_factory.mktemp("run"),
        logging.root.handlers[:],
        dict(os.environ),
    )
    for trial_count in (3, 8):
        run = run_in_process(
            make_document(), directory, SimulatedRunner, trials=trial_count, log=["tensorboard", "mlflow"]
        )
    assert (logging.root.handlers, dict(os.environ)) == (handlers, environment)
    return run


def test_tensorboard_holds_each_trial_and_the_front(run):
    for trial in run.records:
        events = EventAccumulator(str(run.directory / f"tensorboard/trial_{trial.number}")).Reload()
        assert [event.step for event in events.Scalars("cooling_load/val_mae")] == list(range(1, 51))
        score = trial.validation["heating_load/mae"]
        assert events.Scalars("val/heating_load/mae")[0].value == pytest.approx(score)
        content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
        hparams = metadata.parse_session_start_info_plugin_data(content).hparams
        assert hparams["learning_rate"].number_value == trial.params["learning_rate"]
    front_files = list(run.directory.glob("tensorboard/front/*/events*"))
    assert sorted(path.parent.name for path in front_files) == sorted(card.name for card in run.cards)


def test_mlflow_holds_each_trial_and_the_front(run, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{run.directory}/mlflow.db")
    entries = client.search_runs([client.get_experiment_by_name(run.info.name).experiment_id])
    names = [
        *(f"trial_{trial.number}" for trial in run.records),
        *(f"front/{card.name}" for card in run.cards),
    ]
    assert sorted(entry.info.run_name for entry in entries) == sorted(names)
    entry = next(entry for entry in entries if entry.info.run_name == "trial_5")
    assert entry.data.params["branch_depth/heating_load"] == str(
        run.records[5].params["branch_depth/heating_load"]
    )
    assert entry.data.metrics["val/heating_load/mae"] == run.records[5].validation["heating_load/mae"]
    assert len(client.get_metric_history(entry.info.run_id, "cooling_load/val_loss")) == 50
