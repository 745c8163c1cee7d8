"""`refit`, and the check that precedes it, on a table that drifts."""

import json
import shlex
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from running import QUICK_SPACE, run_in_process, search_in_process
from simulation import SimulatedRunner, make_document
from typer.testing import CliRunner

import paretune
from paretune.cli.main import app


def make_readings(year, seed, row_count=300):
    """The sensor's gain falls over the years, and the temperature rises."""
    rng = np.random.default_rng(seed)
    gas, temperature = rng.uniform(0, 10, row_count), rng.normal(15 + 3 * year, 3, row_count)
    return pd.DataFrame(
        {
            "id": np.arange(row_count) + 1000 * seed,
            "signal": (gas * (1 - 0.15 * year) + rng.normal(0, 0.3, row_count)).round(3),
            "temperature": temperature.round(1),
            "gas": gas.round(3),
            "alarm": np.where(gas + rng.normal(0, 1, row_count) > 5, "yes", "no"),
        }
    )


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def invoke(*arguments):
    with search_in_process():
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def refit(run, **options):
    with search_in_process():
        return paretune.refit(run, quiet=True, **options)


def get_identities(trials):
    return {trial.trial_config.identity for trial in trials}


@pytest.fixture(scope="module")
def previous(tmp_path_factory):
    space = QUICK_SPACE | {"epochs": 30, "numeric_encoding": "standard", "dropout": 0, "activation": "relu"}
    document = {"heads": ["gas", "alarm"], "space": space, "data": {"validation": 0.25}}
    return run_in_process(
        document, tmp_path_factory.mktemp("refit") / "old", data=make_readings(0, 1), trials=3
    )


def test_evaluate_shows_the_drift_and_refit_removes_it(previous, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_readings(3, 2).assign(extra=1.5).to_csv("recent.csv", index=False, sep=";", decimal=",")
    make_readings(3, 3).to_csv("later.csv", index=False)
    files = read_files(previous)
    before = json.loads(invoke("evaluate", previous.directory, "later.csv", "--json"))
    assert "gas/mae" in before["worse"]
    assert before["shifted_inputs"][0]["input"] == "temperature"

    invoke("refit", previous.directory, "--data", "recent.csv", "--out", "new")
    after, run = json.loads(invoke("evaluate", "new", "later.csv", "--json")), paretune.status("new")
    assert after["scores"]["gas/mae"] < before["scores"]["gas/mae"] / 2
    assert after["worse"] == after["shifted_inputs"] == []
    assert read_files(previous) == files

    numbers = {number for card in previous.cards for number in card.trials}
    assert get_identities(run.records) == get_identities(t for t in previous.records if t.number in numbers)
    assert set(run.trials.state) == {"complete"}
    assert run.info.row_counts == previous.info.row_counts
    assert [column.name for column in run.info.inputs] == ["signal", "temperature"]
    assert "finished" in invoke("status", "new")
    assert "A refit of old" in paretune.report("new").read_text()
    paretune.export("new", out="model")
    assert list(paretune.predict("model", "later.csv"))[:2] == ["id", "gas"]

    front = Path("new/front.json").read_bytes()
    invoke(*shlex.split(run.info.command)[1:])
    assert Path("new/front.json").read_bytes() == front


def test_one_trial_gives_that_network_alone(previous, tmp_path):
    table, trial = make_readings(3, 2).drop(columns="id"), previous.records[-1]
    run = refit(previous, data=table[:200], test_data=table[200:], out=tmp_path, trial=trial.number)
    assert [card.networks for card in run.cards] == [[trial.trial_config]]
    assert run.info.row_counts["test"] == 100
    page = paretune.report(run).read_text()
    assert "A refit does not search" in page
    assert not any(text in page for text in ("Chosen on validation", "random, seed"))
    assert "finished, 1 trial (" in invoke("status", tmp_path)
    assert f"A refit of old: trial 0 is its {trial.number}." in run.saved_front.notes
    with pytest.raises(
        paretune.InputError, match=f": refit was trial {trial.number} of old and is now trial 0 of old\\."
    ):
        refit(previous, data=table[:200], test_data=table[200:], out=tmp_path, trial=0)


def test_invalid_refit_is_refused_and_writes_nothing(previous, tmp_path):
    table, files = make_readings(3, 2), read_files(previous)
    for options, message in (
        ({"out": previous.directory}, "must lie outside"),
        ({"out": previous.directory / "next"}, "must lie outside"),
        ({"trial": 99}, "has no trial 99"),
        ({"data": table.drop(columns="signal")}, "no column 'signal'"),
        ({"data": table.drop(columns="gas")}, "no column 'gas'"),
    ):
        with pytest.raises(paretune.InputError, match=message):
            refit(previous, **{"data": table, "out": tmp_path / "new"} | options)
    assert read_files(previous) == files
    assert not (tmp_path / "new").exists()


def test_format_1_is_evaluated_and_refitted(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "fixtures/format_1.tar.xz") as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    table, arrays = pd.read_csv("table.csv", dtype={"city": str}), dict(np.load("custom.npz"))
    test_rows = table.iloc[pd.read_csv("table/split.csv").query("part == 'test'").row]
    for model in ("table", "export"):
        result = paretune.evaluate(model, test_rows, quiet=True)
        # Format 1 left this outlier out of its test scores.
        assert (
            f"Without them, the MAE is {result['reference_scores']['price/mae']:.4g}." in result["notes"][-1]
        )
        result = paretune.evaluate(model, test_rows.assign(price=test_rows.price.where(lambda p: p < 1e4)))
        assert result["scores"] == pytest.approx(result["reference_scores"], rel=1e-4)
    output = invoke("evaluate", "export", "table.csv")
    assert "lacks the training distribution" in output
    assert "No clear shift" not in output
    result = paretune.evaluate("table", test_rows.assign(load=test_rows.load + 100), quiet=True)
    assert [shift["input"] for shift in result["shifted_inputs"]] == ["load"]

    ensemble = next(card for card in paretune.status("table").cards if card.name == "ensemble")
    run = refit("table", data="table.csv", out="ensemble", trial="ensemble")
    assert get_identities(run.records) == {network.identity for network in ensemble.networks}
    assert [card.name for card in run.cards] == ["ensemble"]
    assert "ensemble" in paretune.report(run).read_text()
    baseline = paretune.status("table").records[0]
    assert baseline.is_baseline
    assert refit("table", data="table.csv", out="a", trial=0).cards[0].networks == [baseline.trial_config]
    with pytest.raises(paretune.InputError, match="--allow-code"):
        refit("custom", data=arrays, out="b")
    run = refit("custom", data=arrays, out="b", allow_code=True)
    assert set(run.trials.state) == {"complete"}
    assert paretune.evaluate(run, arrays, allow_code=True, quiet=True)["row_count"] == len(arrays["light"])


def test_split_and_weights_carry_over_and_an_interrupted_refit_resumes(tmp_path):
    table = make_readings(0, 1).assign(day=np.arange(300), w=2.0)
    document = make_document() | {
        "heads": ["gas", "temperature"],
        "data": {"order_by": "day", "weights": "w"},
    }
    previous = run_in_process(document, tmp_path / "old", SimulatedRunner, data=table, trials=6, seed=2)
    options = {"data": table[::-1][:200], "out": tmp_path / "new", "quiet": True}

    class InterruptedRunner(SimulatedRunner):
        def step(self, commands):
            if paretune.status(options["out"]).records:
                raise KeyboardInterrupt
            return super().step(commands)

    with search_in_process(InterruptedRunner), pytest.raises(KeyboardInterrupt):
        paretune.refit(previous, **options)
    assert len(paretune.status(options["out"]).records) == 1
    with search_in_process(SimulatedRunner):
        run = paretune.refit(previous, **options)
        shuffled = paretune.refit(run, **options | {"out": tmp_path / "shuffled", "split": "random"})
    assert run.is_finished
    assert len(run.records) == len(previous.cards) > 1
    assert set(pd.read_csv(tmp_path / "new/split.csv").query("part == 'test'").row) == set(range(40))
    assert (shuffled.config.data.order_by, shuffled.config.data.weights) == (None, "w")


def test_rows_that_selected_the_configurations_are_not_test_rows(previous, tmp_path):
    table = pd.concat([make_readings(0, 1), make_readings(0, 2, row_count=200)])
    for _ in range(2):  # the second call resumes
        run = refit(previous, data=table, out=tmp_path, trial=0)
    old_rows, rows = (
        set(pd.read_csv(path / "split.csv").query("part == 'test'").row)
        for path in (previous.directory, tmp_path)
    )
    assert {row for row in rows if row < 300} <= old_rows
    assert len(rows) == run.info.row_counts["test"] == pytest.approx(100, abs=12)
    assert len(rows - old_rows) == pytest.approx(40, abs=12)
