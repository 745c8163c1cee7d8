"""Runs the user's `train(params, report)` function as a job."""

import gc
import math
import queue
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np

from paretune.errors import InputError, TrialPruned, suggest_spelling
from paretune.metrics.predictions import Predictions
from paretune.pareto.objective import Metrics
from paretune.training.checkpoint import KERAS_FILE, Checkpoint, LearningCurves
from paretune.training.device import get_device_name, make_failure
from paretune.training.jobs import (
    Failure,
    JobResult,
    ScriptContext,
    ScriptJob,
    TrainingResult,
    WorkerCommands,
    WorkerUpdate,
    is_intermediate,
)
from paretune.user_code import get_file_name

_STEP_SECONDS = 1.0
_RUNG_BASE = 3  # a script's length is unknown, so the rungs are its 3rd, 9th, 27th ... report


class ScriptRunner:
    """The function runs in a thread, and waits inside `report` for the driver's decision."""

    def __init__(self, context: ScriptContext) -> None:
        reference = str(context.config.train)
        if path := context.code.paths.get(get_file_name(reference)):
            sys.path.insert(0, str(path.parent))  # as for `python script.py`
            sys.argv = [str(path)]
        self._context, self._train = context, context.code.load_function(reference)
        self._calls: dict[int, _ScriptCall] = {}

    def step(self, commands: WorkerCommands) -> WorkerUpdate:
        for job_id in commands.cancel:
            self._calls.pop(job_id).cancel()
        for job_id, job in commands.start.items():
            assert isinstance(job, ScriptJob)
            self._calls[job_id] = _ScriptCall(self._train, job, self._context)
        results = {
            job_id: result
            for job_id, call in self._calls.items()
            if (result := call.wait_for_result(must_finish=job_id in commands.finish))
        }
        self._calls = {
            i: c for i, c in self._calls.items() if i not in results or is_intermediate(results[i])
        }
        return WorkerUpdate(
            results, dict.fromkeys(self._calls, math.inf), free_slot_count=1 - len(self._calls)
        )


@dataclass(frozen=True)
class _Report:
    scores: dict[str, float]
    checksums: frozenset[int]  # of the trainable weights of every live model, when it was made


class _ScriptCall:
    def __init__(self, train: Any, job: ScriptJob, context: ScriptContext) -> None:
        self._context = context
        self._results: queue.Queue[JobResult] = queue.Queue()
        self._decisions: queue.Queue[Literal["continue", "finish", "cancel"]] = queue.Queue()
        self._reports: list[_Report] = []
        self._seen_keys: set[str] = set()
        self._final_result: JobResult | None = None
        self._is_waiting = self._is_stopped = False
        keras.utils.clear_session()  # also collects the previous trial's models
        keras.utils.set_random_seed(job.seed % 2**31)
        self._start_time = self._report_time = time.monotonic()
        self._thread = threading.Thread(target=self._run, args=(train, dict(job.params)), daemon=True)
        self._thread.start()

    def wait_for_result(self, *, must_finish: bool) -> JobResult | None:
        if self._is_waiting:
            self._decisions.put("finish" if must_finish else "continue")
            self._is_waiting, self._report_time = False, time.monotonic()
        # Past the timeout the step blocks, so the driver sees a worker that hangs and replaces it.
        is_late = time.monotonic() - self._report_time > _STEP_SECONDS and math.isfinite(
            self._context.report_timeout
        )
        try:
            result = self._results.get(timeout=None if is_late else _STEP_SECONDS)
        except queue.Empty:
            return None
        self._is_waiting = is_intermediate(result)
        return result

    def cancel(self) -> None:
        self._decisions.put("cancel")
        self._thread.join()

    def _run(self, train: Any, params: dict[str, Any]) -> None:
        try:
            model = train(params, self._report)
            result = self._final_result or self._complete(model)
        except TrialPruned:
            result = self._final_result or Failure("The script raised TrialPruned itself.")
        except SystemExit as error:
            result = Failure(f"The script called sys.exit({error.code!r}).")
        except Exception as error:  # whatever the script raises is its trial's result
            result = self._final_result or make_failure(error)
        self._results.put(result)

    def _report(self, metrics: Mapping[str, Any]) -> None:
        if self._is_stopped:
            raise TrialPruned
        if not isinstance(metrics, Mapping):
            raise InputError(f"report takes a dict of metrics, but got {type(metrics).__name__}.")
        self._seen_keys |= set(metrics)
        if not set(self._context.metric_keys) <= set(metrics):  # as in an epoch without validation
            return
        models = _find_models()
        scores = {key: float(metrics[key]) for key in self._context.metric_keys}
        self._reports.append(_Report(scores, frozenset().union(*map(_compute_checksums, models))))
        largest = max(models, key=_count_parameters, default=None)
        if not all(map(math.isfinite, scores.values())):
            self._final_result, decision = (
                self._make_result("diverged", largest, len(self._reports)),
                "cancel",
            )
        else:
            self._results.put(self._make_result("running", largest, len(self._reports)))
            decision = self._decisions.get()
        if decision == "finish" and len(models) == 1:  # among several, the one to save is unknown
            self._final_result, decision = self._make_result("stopped", largest, len(self._reports)), "cancel"
        if decision == "cancel":
            self._is_stopped = True
            raise TrialPruned

    def _complete(self, model: object) -> TrainingResult:
        """The scores are those of the report that was made with the returned weights."""
        if not isinstance(model, keras.Model):
            raise InputError(
                f"The train function must return a keras.Model, but returned {type(model).__name__}."
            )
        if not self._reports:
            missing = next(
                (key for key in self._context.metric_keys if key not in self._seen_keys), "all keys"
            )
            raise InputError(
                f"The train function never reported {missing!r}. It reported {sorted(self._seen_keys)}."
                f"{suggest_spelling(missing, self._seen_keys)}"
            )
        checksums = _compute_checksums(model)
        epochs = [epoch for epoch, report in enumerate(self._reports, 1) if checksums <= report.checksums]
        if not epochs:
            raise InputError(
                "The returned model's weights are not those of any report, so its scores are unknown. Evaluate"
                " it after the last change to its weights, and call report once more."
            )
        return self._make_result("complete", model, epochs[-1])

    def _make_result(self, state: Any, model: keras.Model | None, epoch: int) -> TrainingResult:
        epoch_count, objective_keys = len(self._reports), list(self._context.config.objectives)
        values = np.full((epoch_count, 4, len(objective_keys)), np.nan)
        values[:, 3] = [[report.scores[key] for key in objective_keys] for report in self._reports]
        curves = LearningCurves(np.arange(1, epoch_count + 1), values)
        rung_index = round(math.log(epoch_count, _RUNG_BASE)) - 1
        is_rung = state == "running" and rung_index >= 0 and _RUNG_BASE ** (rung_index + 1) == epoch_count
        checkpoint = None
        if model is not None and state in ("complete", "stopped"):
            checkpoint = Checkpoint(
                {KERAS_FILE: _serialize(model)}, Predictions(np.zeros(0, int), {}), curves
            )
        return TrainingResult(
            state,
            Metrics(
                parameters=_count_parameters(model) if model else 0,
                validation={} if state == "diverged" else self._reports[epoch - 1].scores,
            ),
            curves,
            epoch_count=epoch_count,
            best_epoch=epoch,
            seconds=time.monotonic() - self._start_time,
            device=get_device_name(model.weights[0].value) if model and model.weights else "",
            rung_index=rung_index if is_rung else None,
            checkpoint=checkpoint,
        )


def _find_models() -> list[keras.Model]:
    """The outermost live models. `report` receives none, and a script should run unchanged."""
    models = [value for value in gc.get_objects() if issubclass(type(value), keras.Model) and value.built]
    weight_ids = [{id(weight) for weight in model.weights} for model in models]
    return [
        model
        for index, (model, ids) in enumerate(zip(models, weight_ids, strict=True))
        if not any(ids < other or (ids == other and i < index) for i, other in enumerate(weight_ids))
    ]


def _compute_checksums(model: keras.Model) -> frozenset[int]:
    return frozenset(zlib.crc32(weight.numpy().tobytes()) for weight in model.trainable_weights)


def _count_parameters(model: keras.Model) -> int:
    return model.count_params()


def _serialize(model: keras.Model) -> np.ndarray:
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, KERAS_FILE))
        return np.frombuffer(path.read_bytes(), np.uint8)
