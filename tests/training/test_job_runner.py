"""Failures, compilation, plateaus and custom models, as the driver sees them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from training_helpers import assert_weights_close, make_job, make_layers, make_runner, make_table, run_jobs

from paretune.training import job_runner
from paretune.training.jobs import ExportJob, Failure, TrainingJob, WorkerCommands
from paretune.training.running_job import find_next_plateau_check

MODEL_SOURCE = """
import keras

def build(hp, inputs, heads):
    if hp["mode"] == "raise":
        raise ValueError("bad mode")
    columns = inputs["columns"].tensor
    scale = hp.get("learning_rate") if hp["mode"] == "get" else 1
    scale = {**hp}["learning_rate"] if hp["mode"] == "copy" else scale
    hidden = keras.layers.Dense(4)(columns * scale)
    model = keras.Model({"columns": columns}, {name: keras.layers.Dense(h.units)(hidden) for name, h in heads.items()})
    if hp["mode"] == "compile":
        model.compile("sgd", "mse")
    return model
"""


@pytest.fixture
def custom_runner(tmp_path):
    (tmp_path / "model.py").write_text(MODEL_SOURCE)
    return make_runner(directory=tmp_path, model="model.py:build")


def make_custom_job(mode="plain", learning_rate=0.01, **hyperparameters):
    hyperparameters["learning_rate"] = learning_rate
    return make_job(build_arguments={"mode": mode, **hyperparameters}, **hyperparameters)


def test_exception_fails_only_its_job(custom_runner):
    broken_export = ExportJob(((make_custom_job().fold_jobs[0], {}),))
    failure, export_failure, result = run_jobs(
        custom_runner, make_custom_job("raise"), broken_export, make_custom_job()
    )
    assert isinstance(failure, Failure) and failure.message == "ValueError: bad mode"
    assert isinstance(export_failure, Failure)
    assert result.state == "complete"


def test_custom_model_is_traced_once_for_all_training_hyperparameters(custom_runner):
    changed = make_custom_job(learning_rate=0.1, weight_decay=0.1, epochs=2, loss_balance="uncertainty")
    first, second = run_jobs(custom_runner, make_custom_job(), changed)
    assert custom_runner.factory.stats.program_count == 1
    assert first.metrics.validation != second.metrics.validation


@pytest.mark.parametrize("mode", ["get", "copy"])
def test_custom_model_that_reads_learning_rate_is_traced_again(custom_runner, mode):
    run_jobs(custom_runner, make_custom_job(mode), make_custom_job(mode, learning_rate=0.1))
    assert custom_runner.factory.stats.program_count == 2


def test_compile_inside_build_gives_one_warning(custom_runner):
    modes = ["plain", "compile", "compile"]
    updates = [custom_runner.step(WorkerCommands({0: make_custom_job(mode)}, cancel=[0])) for mode in modes]
    assert [len(update.warnings) for update in updates] == [0, 1, 0]
    assert "compile()" in updates[1].warnings[0]


def test_compilation_is_announced_and_not_counted(monkeypatch):
    runner, clock = make_runner(), [0.0]
    update = runner.step(WorkerCommands(start={0: make_job()}))
    assert update.will_compile
    assert runner.factory.stats.program_count == 0

    compile_program = job_runner.VectorizedTrainer.compile

    def compile_slowly(trainer, member):
        compile_program(trainer, member)
        clock[0] += 1e6

    monotonic = job_runner.time.monotonic
    monkeypatch.setattr(job_runner.VectorizedTrainer, "compile", compile_slowly)
    monkeypatch.setattr(job_runner.time, "monotonic", lambda: monotonic() + clock[0])
    while not (update := runner.step(WorkerCommands())).results:
        assert not update.will_compile
    assert clock[0] and update.results[0].seconds < 1e6
    assert not runner.step(WorkerCommands(start={1: make_job()})).will_compile


def test_overfitting_trial_completes_early_with_the_same_weights():
    job = make_job(trunk=make_layers(64, 64), epochs=100, learning_rate=0.02)
    table = make_table()
    table[["a", "b", "c"]] = np.random.default_rng(1).normal(size=(len(table), 3))  # nothing to learn
    runner = make_runner(table)
    early, reproduced = run_jobs(runner, job, TrainingJob(job.fold_jobs, last_epoch=100))
    (full,) = run_jobs(make_runner(table, search={"early_stopping": False}), job)

    assert early.state == "complete"
    assert early.epoch_count == 30
    assert full.epoch_count == reproduced.epoch_count == 100
    assert_weights_close(early, full)


@pytest.mark.parametrize(
    ("best_index", "loss_decay", "expected"),
    [(5, 0.95, None), (5, 1.0, 60), (29, 0.95, 60), (49, 0.95, 100)],
    ids=["overfitting", "limited_by_learning_rate", "recent_best", "improving"],
)
def test_next_plateau_check(best_index, loss_decay, expected):
    scores = np.abs(np.arange(50.0) - best_index)
    assert find_next_plateau_check(scores, loss_decay ** np.arange(50)) == expected


def test_custom_loss_with_a_branch_trains_on_one_thread(tmp_path):
    """`tf.cond` deadlocks the single-threaded executor, and only a new process can have one thread."""
    (tmp_path / "loss.py").write_text(
        "import tensorflow as tf\n"
        "def loss(y_true, y_pred):\n"
        "    error = y_pred - y_true\n"
        "    return tf.cond(tf.reduce_max(error) > 1, lambda: tf.abs(error), lambda: error**2)\n"
    )
    script = f"""
from paretune.training.device import configure_device
configure_device(1, uses_gpu=False)
from training_helpers import *
runner = make_runner(directory=Path({str(tmp_path)!r}), heads=HEADS | {{"zeta": {{"loss": "loss.py:loss"}}}})
print(run_jobs(runner, make_job())[0].state)
"""
    tests_directory = Path(__file__).parents[1]
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tests_directory, capture_output=True, text=True, timeout=120
    )
    assert process.stdout == "complete\n", process.stderr
