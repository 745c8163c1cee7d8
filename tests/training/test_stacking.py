"""Stacks against networks trained alone, and the planning of a stacked worker's programs."""

import numpy as np
import pytest
import tensorflow as tf
from training_helpers import SEARCH, assert_weights_close, make_job, make_layers, make_runner, run_jobs

from paretune.data.dataset import Split
from paretune.features.preprocessor import FeatureShapes
from paretune.networks.mlp import SharedBottomMLP
from paretune.networks.padded_mlp import make_padded_network
from paretune.training import factory
from paretune.training.jobs import Failure, WorkerCommands
from paretune.training.stacking import StackPlanner, choose_slot_count
from paretune.training.trainer import VectorizedTrainer

SPACE = {
    "trunk_width": 20,
    "trunk_depth": [0, 1, 2],
    "branch_width": 8,
    "branch_depth": [0, 1, 2],
    "epochs": 7,
}
MIXED_JOBS = [
    make_job(weight_decay=0.1, rung_epochs=(1, 2)),
    make_job(
        seed=2,
        trunk=make_layers(20, activation="silu"),
        branches=((), make_layers(4), make_layers(8, activation="silu")),
        learning_rate=0.02,
        dropout=0.3,
        loss_balance="uncertainty",
        epochs=7,
    ),
    make_job(
        seed=3,
        splits=[Split("finals"), SEARCH],
        trunk=(),
        loss_weights=(0.1, 0.1, 0.8),
        numeric_encoding="piecewise",
        schedule="cosine",
        epochs=2,
    ),
    make_job(splits=[Split("refit")], stop_epoch=3, epochs=5, schedule="cosine"),  # with longer epochs
]


class SingleNetworkPlanner(StackPlanner):
    def __init__(self, sample):
        self.fractions = {make_padded_network(sample): 1.0}

    def assign(self, folds):
        return self.find_containing(folds)[0]


def make_stacked_runner(monkeypatch):
    """It has one program with three slots, whatever the speed of this machine."""
    monkeypatch.setattr(factory, "choose_slot_count", lambda **_: 3)
    monkeypatch.setattr(factory, "StackPlanner", SingleNetworkPlanner)
    return make_runner(stack_size=8, space=SPACE)


@pytest.fixture(scope="module")
def stacked_runner():
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield make_stacked_runner(monkeypatch)


@pytest.fixture(scope="module")
def results_alone():
    with tf.device("CPU"):
        return run_jobs(make_runner(), *MIXED_JOBS)


def test_stacked_member_equals_network_alone_beside_a_diverging_one(stacked_runner, results_alone):
    diverged, *results = run_jobs(stacked_runner, make_job(learning_rate=1e30), *MIXED_JOBS)

    assert stacked_runner.factory.stats.program_count == 1
    assert diverged.state == "diverged"
    for actual, expected in zip(results, results_alone, strict=True):
        assert (actual.state, actual.epoch_count) == ("complete", expected.epoch_count)
        assert actual.metrics.parameters == expected.metrics.parameters
        assert actual.metrics.validation == pytest.approx(expected.metrics.validation, rel=1e-3, abs=1e-4)
        assert_weights_close(actual, expected, 1e-4)
        np.testing.assert_allclose(actual.curves.values, expected.curves.values, rtol=1e-3)


def test_rows_are_uploaded_once(stacked_runner):
    run_jobs(stacked_runner, *MIXED_JOBS)
    upload_count = stacked_runner.factory.fold_cache.upload_count
    run_jobs(stacked_runner, *reversed(MIXED_JOBS))
    assert stacked_runner.factory.fold_cache.upload_count == upload_count


def test_slot_of_cancelled_job_is_refilled_while_others_continue(stacked_runner):
    run_jobs(stacked_runner, make_job())
    jobs = [make_job(rung_epochs=(1,)), make_job(), make_job(), make_job(epochs=1)]
    update = stacked_runner.step(WorkerCommands(start=dict(enumerate(jobs))))
    assert update.results.keys() == {0}
    assert update.free_slot_count > 0

    update = stacked_runner.step(WorkerCommands(cancel=[0]))
    assert update.results[3].state == "complete"
    assert update.seconds_left.keys() == {1, 2}
    stacked_runner.step(WorkerCommands(cancel=[1, 2]))


def test_no_jobs_are_requested_that_cannot_end_in_the_stage(stacked_runner):
    run_jobs(stacked_runner, make_job())
    commands = WorkerCommands(start={0: make_job(rung_epochs=(1,))}, stage_seconds_left=1e-6)
    assert stacked_runner.step(commands).free_slot_count == 0
    assert stacked_runner.step(WorkerCommands(cancel=[0], stage_seconds_left=1e-6)).free_slot_count == 1


def test_trial_trains_unstacked_when_there_is_no_time_to_compile(results_alone, monkeypatch):
    runner = make_stacked_runner(monkeypatch)
    (result,) = run_jobs(runner, MIXED_JOBS[0], stage_seconds_left=5)
    assert bool(runner.factory.stacks) == runner.factory.fold_cache.is_on_gpu
    assert_weights_close(result, results_alone[0], 1e-4)


def test_error_in_shared_call_fails_only_its_job(stacked_runner, results_alone, monkeypatch):
    train = VectorizedTrainer.train

    def fail_on_seed(trainer, members, *arguments):
        if any(member.job.seed == 13 for member in members):
            raise ValueError("seed 13")
        train(trainer, members, *arguments)

    monkeypatch.setattr(VectorizedTrainer, "train", fail_on_seed)
    first, failure, second = run_jobs(stacked_runner, MIXED_JOBS[0], make_job(seed=13), MIXED_JOBS[1])
    assert isinstance(failure, Failure) and failure.message == "ValueError: seed 13"
    assert_weights_close(first, results_alone[0], 1e-4)
    assert_weights_close(second, results_alone[1], 1e-4)


def test_stack_shrinks_when_copy_to_device_fails(results_alone, monkeypatch):
    runner, compile_program = make_stacked_runner(monkeypatch), VectorizedTrainer.compile

    def fail_if_stacked(trainer, member):
        if trainer.slot_count > 1:
            raise tf.errors.InternalError(
                None, None, "Failed copying input tensor: Dst tensor is not initialized."
            )
        compile_program(trainer, member)

    monkeypatch.setattr(VectorizedTrainer, "compile", fail_if_stacked)
    for actual, expected in zip(run_jobs(runner, *MIXED_JOBS), results_alone, strict=True):
        assert_weights_close(actual, expected, 1e-4)


@pytest.mark.gpu
@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="needs a GPU")
def test_stack_on_gpu_agrees_with_cpu(stacked_runner, results_alone):
    tf.config.experimental.enable_tensor_float_32_execution(False)
    for actual, expected in zip(run_jobs(stacked_runner, *MIXED_JOBS), results_alone, strict=True):
        assert actual.device.startswith("gpu")
        assert_weights_close(actual, expected, 1e-3)


def draw_networks(rng, count, widths=(64, 128, 256), depths=(1, 2, 3, 4), feature_counts=(8, 8, 56, 104)):
    """By default, as the default space does for two heads."""
    return [
        SharedBottomMLP(
            FeatureShapes(int(rng.choice(feature_counts))),
            make_layers(*[rng.choice(widths)] * rng.choice(depths), activation=rng.choice(["relu", "silu"])),
            tuple(make_layers(*[64] * rng.integers(2)) for _ in range(2)),
            (1, 1),
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    "region",
    [{}, {"widths": [256], "depths": [1]}, {"widths": [64], "depths": [1, 2], "feature_counts": [8]}],
    ids=["uniform", "wide_and_shallow", "smallest"],
)
def test_default_search_needs_four_programs_and_little_padding(region):
    rng = np.random.default_rng(0)
    planner = StackPlanner(draw_networks(rng, 256))
    networks = draw_networks(rng, 10) + draw_networks(rng, 100, **region)
    assigned = [planner.assign([network]) for network in networks]

    assert all(padded.contains(network) for padded, network in zip(assigned, networks, strict=True))
    assert len(set(assigned)) <= 4
    padded_cost, unpadded_cost = (
        sum(network.multiplication_count for network in group) for group in (assigned, networks)
    )
    assert padded_cost < 3 * unpadded_cost


@pytest.mark.parametrize(
    ("member_step_seconds", "seconds_left", "expected"),
    [(1e-6, np.inf, 60), (4e-5, np.inf, 25), (1e-3, np.inf, 1), (1e-5, 11, 10), (1e-6, -1, 1)],
    ids=["job_count", "throughput", "one_member_fills_the_device", "time_left", "no_time_left"],
)
def test_slot_count_is_bounded(member_step_seconds, seconds_left, expected):
    bounds = {"member_step_seconds": member_step_seconds, "seconds_left": seconds_left}
    assert choose_slot_count(step_count=10_000, fold_count=5, job_count=12, **bounds) == expected
