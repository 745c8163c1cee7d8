"""`--log`: each trial's hyperparameters and curves, and the front, in TensorBoard or MLflow."""

import math
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from paretune.config.search_space import format_value
from paretune.data.heads import make_head
from paretune.storage.records import TrialRecord
from paretune.storage.rows import make_front_row
from paretune.storage.run import Run
from paretune.training.checkpoint import LearningCurves

Series = dict[str, list[tuple[int, float]]]  # epochs and values, by name


class Tracker(ABC):
    """A tracker holds one entry for each trial, and one for each model of the front."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @abstractmethod
    def _log_entry(
        self, name: str, params: dict[str, Any], scores: dict[str, float], series: Series, state: str
    ) -> None: ...

    @abstractmethod
    def _clear_front(self) -> None: ...

    def on_trial_recorded(self, record: TrialRecord, curves: LearningCurves | None) -> None:
        params = {name: format_value(value) for name, value in record.params.items()}
        scores = {f"val/{key}": value for key, value in record.validation.items()}
        scores["parameters"] = record.parameters
        self._log_entry(f"trial_{record.number}", params, scores, self._make_series(curves), record.state)

    def log_front(self, run: Run) -> None:
        self._clear_front()
        trials = {trial.number: trial for trial in run.records}
        for card in run.cards:
            row = make_front_row(card, run.info)
            scores = {
                key: value for key, value in row.items() if isinstance(value, float) or key == "parameters"
            }
            params = trials[card.trials[0]].params if len(card.trials) == 1 else {}
            params = {name: format_value(value) for name, value in params.items()}
            params |= {"model": str(row["model"]), "recommended": card.recommended}
            self._log_entry(f"front/{card.name}", params, scores, {}, "front")  # type: ignore[arg-type]

    def _make_series(self, curves: LearningCurves | None) -> Series:
        if curves is None:
            return {}
        series: Series = {}
        heads, epochs = self._run.info.heads, [math.ceil(epoch) for epoch in curves.epochs]
        for index, key in enumerate(self._run.config.objectives):
            series[f"curves/{key}"] = list(zip(epochs, curves.values[:, 3, index].tolist(), strict=True))
        for index, column in enumerate(heads):
            metric = make_head(column).monitored_metric.replace("accuracy", "error_rate")
            names = ("loss", metric, "val_loss", f"val_{metric}")
            for name, values in zip(names, curves.values[:, :, index].T.tolist(), strict=True):
                series[f"{column.name}/{name}"] = list(zip(epochs, values, strict=True))
        return series


class TensorBoardTracker(Tracker):
    def _log_entry(
        self, name: str, params: dict[str, Any], scores: dict[str, float], series: Series, state: str
    ) -> None:
        from tensorboardX import summary
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event

        directory = self._run.directory / "tensorboard" / name
        directory.mkdir(parents=True, exist_ok=True)
        # `SummaryWriter` starts a thread and a multiprocessing queue for each directory.
        writer = EventsWriter(str(directory / "events"))
        summaries = [(0, value) for value in summary.hparams(params | {"state": state}, scores)]
        points = [(key, *point) for key, values in series.items() for point in values]
        for key, step, value in [*points, *((key, 0, value) for key, value in scores.items())]:
            summaries.append(
                (step, summary.Summary(value=[summary.Summary.Value(tag=key, simple_value=value)]))
            )
        for step, content in summaries:
            writer.write_event(Event(wall_time=time.time(), step=step, summary=content))
        writer.close()

    def _clear_front(self) -> None:
        for path in self._run.directory.glob("tensorboard/front/*/events.out.tfevents.*"):
            path.unlink()


class MlflowTracker(Tracker):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        os.environ.setdefault("MLFLOW_CONFIGURE_LOGGING", "false")
        from mlflow import MlflowClient

        directory = run.directory.absolute()
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        self._client = MlflowClient(uri or f"sqlite:///{directory / 'mlflow.db'}")
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or run.info.name
        experiment = self._client.get_experiment_by_name(name)
        artifact_location = None if uri else (directory / "mlflow").as_uri()
        self._experiment_id = (
            experiment.experiment_id
            if experiment
            else self._client.create_experiment(name, artifact_location)
        )
        self._tags = {"paretune.run": re.sub(r"['\"]", "", str(directory))}

    def _log_entry(
        self, name: str, params: dict[str, Any], scores: dict[str, float], series: Series, state: str
    ) -> None:
        from mlflow.entities import Metric, Param

        tags = self._tags | {"paretune.state": state}
        run_id = self._client.create_run(self._experiment_id, tags=tags, run_name=name).info.run_id
        now = int(time.time() * 1000)
        points = [(key, *point) for key, values in series.items() for point in values]
        points += [(key, 0, value) for key, value in scores.items()]
        self._client.log_batch(
            run_id,
            metrics=[Metric(_to_mlflow_key(key), value, now, step) for key, step, value in points],
            params=[Param(_to_mlflow_key(key), str(value)) for key, value in params.items()],
        )
        self._client.set_terminated(run_id, "FAILED" if state in ("failed", "diverged") else "FINISHED")

    def _clear_front(self) -> None:
        query = f"tags.`paretune.state` = 'front' and tags.`paretune.run` = '{self._tags['paretune.run']}'"
        for entry in self._client.search_runs([self._experiment_id], query):
            self._client.delete_run(entry.info.run_id)


def create_trackers(names: Iterable[str], run: Run) -> list[Tracker]:
    return [
        {"tensorboard": TensorBoardTracker, "mlflow": MlflowTracker}[name](run)
        for name in dict.fromkeys(names)
    ]


def _to_mlflow_key(key: str) -> str:
    """MLflow takes word characters and a few marks, and no key that reads as a relative path."""
    parts = [re.sub(r"[^\w .-]|^\.", lambda match: f"_{ord(match[0]):x}", part) for part in key.split("/")]
    return "/".join(part or "_" for part in parts)[-250:]
