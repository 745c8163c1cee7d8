"""Searches under real Ray Tune, on one Ray with four logical GPUs, with runners that train nothing."""

import gc
import json
import os
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import psutil
import pytest
import ray
from ray import tune
from running import QUICK_SPACE, wait_until
from simulation import make_document
from tuning import DescribedRunner, RecordingCallback, run_with_ray, start_ray

import paretune
from paretune.config.schema import SearchConfig
from paretune.execution.assignment import Assignment
from paretune.execution.monitor import ResourceMonitor
from paretune.execution.ray_internals import is_placed
from paretune.execution.resources import WorkerResources
from paretune.search.stages import JobQueue
from paretune.training.jobs import ExportJob, Failure, WorkerUpdate


@pytest.fixture(scope="module", autouse=True)
def shared_ray():
    with start_ray(sys.modules[__name__], num_gpus=4, num_cpus=2):
        yield


@pytest.fixture
def search(tmp_path):
    def run_search(runner=DescribedRunner, step_seconds=0.0, **options):
        factory = partial(runner, directory=tmp_path, step_seconds=step_seconds)
        return run_with_ray(make_document(), tmp_path / "run", factory, **options)

    return run_search


def get_workers(run):
    return {tuple(json.loads(trial.device)) for trial in run.records}


@pytest.mark.parametrize("stack", [1, 4])
def test_callbacks_see_one_trial_for_each_configuration(search, tmp_path, stack):
    callback = RecordingCallback()
    run = search(trials=20, stack=stack, callbacks=[callback, tune.logger.JsonLoggerCallback()])

    assert len(callback.final_trials) == len({trial.trial_id for trial in callback.started}) == 20
    assert {trial.stub for trial in callback.started} == {stack > 1}
    assert set(run.trials.state) == {"complete", "stopped"}
    for trial, record in zip(callback.completed, run.records, strict=True):
        assert trial.config == record.params
        assert (trial.last_result["trial_number"], trial.last_result["state"]) == (
            record.number,
            record.state,
        )
        assert record.validation.items() <= trial.last_result.items()
        lines = (run.directory / "tune" / trial.trial_id / "result.json").read_text().splitlines()
        assert json.loads(lines[-1])["epoch"] == record.epochs
    assert all("heating_load/mae" in result for result in callback.results)


def test_one_warm_actor_runs_every_trial_and_the_export(search, tmp_path):
    ((pid, _, niceness),) = get_workers(search(trials=12))
    assert [path.name for path in tmp_path.glob("export-*")] == [f"export-{pid}"]
    assert niceness == psutil.Process().nice()


@pytest.mark.parametrize(
    ("options", "workers_per_gpu"),
    [({"gpus": None}, [1, 1, 1, 1]), ({"gpus": 2, "workers_per_gpu": 2}, [2, 2])],
    ids=["whole", "shared"],
)
def test_each_worker_sees_its_own_gpu(search, options, workers_per_gpu):
    class WaitingRunner(DescribedRunner):
        def step(self, commands):
            (self.directory / f"worker-{os.getpid()}").touch()
            while len(list(self.directory.glob("worker-*"))) < 4:
                time.sleep(0.05)
            return super().step(commands)

    counts = Counter(
        gpu for _, gpu, _ in get_workers(search(WaitingRunner, trials=4, workers=4, stack=1, **options))
    )
    assert set(counts) <= set("0123")
    assert list(counts.values()) == workers_per_gpu


@pytest.mark.parametrize("stack", [1, 4])
def test_driver_retains_neither_results_nor_trials(search, stack):
    core, reference_counts, trial_counts = ray._private.worker.global_worker.core_worker, [], []

    def measure(display, progress):
        if progress.stage == "searching" and progress.trial_count in (10, 55):
            reference_counts.append(len(core.get_all_reference_counts()))
        if progress.trial_count >= 55 and not trial_counts:
            gc.collect()
            trial_counts.append(sum(type(value) is tune.experiment.Trial for value in gc.get_objects()))

    gc.collect()
    previous_count = sum(type(value) is tune.experiment.Trial for value in gc.get_objects())
    with mock.patch("paretune.cli.progress.ProgressDisplay.update", measure):
        assert len(search(trials=60, stack=stack).records) == 60
    assert max(reference_counts, default=0) < 30
    assert trial_counts[0] - previous_count < 10


def test_stack_drains_when_the_plan_shrinks(search, tmp_path):
    class Runner(DescribedRunner):
        def step(self, commands):
            (self.directory / f"worker-{os.getpid()}").touch()
            while len(list(self.directory.glob("worker-*"))) < 2:
                time.sleep(0.05)
            return super().step(commands)

    class SecondSearch(tune.Callback):
        monitor = None

        def on_trial_complete(self, *args, **info):
            self.monitor = self.monitor or ResourceMonitor(SearchConfig(gpus=0), 1, is_shared=True)

    second_search = SecondSearch()
    with mock.patch("paretune.execution.monitor._POLL_SECONDS", 0):
        run = search(Runner, trials=40, workers=2, stack=4, callbacks=[second_search])
    second_search.monitor.close()
    assert set(run.trials.state) <= {"complete", "stopped"}
    assert (len(run.records), len(get_workers(run))) == (40, 2)
    assert len({trial.device for trial in run.records[-15:]}) == 1


def test_tune_overhead_is_removed_for_one_experiment_only(search):
    def get_patched_attributes():
        tune_usage, class_cache = ray.air._internal.usage, tune.execution.class_cache
        return tune_usage.tag_callbacks, tune.experiment.trial.get_trainable_cls, class_cache.DEFAULT_ENV_VARS

    before, registry = get_patched_attributes(), tune.registry._global_registry
    with (
        mock.patch.object(registry, "contains", wraps=registry.contains) as contains,
        mock.patch("ray.air._internal.usage._count_callbacks") as count_callbacks,  # it imports MLflow
    ):
        search(trials=10)
    assert not count_callbacks.called
    assert contains.call_count < 10
    assert get_patched_attributes() == before


def test_is_placed_tells_a_starting_actor_from_a_waiting_one():
    class SlowActor:
        def __init__(self):
            time.sleep(3600)

    waiting, starting = (ray.remote(num_cpus=count)(SlowActor).remote() for count in (3, 1))
    wait_until(lambda: is_placed(starting))
    assert not is_placed(waiting)
    for actor in (waiting, starting):
        ray.kill(actor)


def test_out_of_memory_halves_the_stack(search):
    class LowMemoryRunner(DescribedRunner):
        def step(self, commands):
            update = super().step(commands)
            if len(update.results) > 2:
                self._jobs.clear()
                return WorkerUpdate(dict.fromkeys(update.results, Failure("Out of memory.", "memory")))
            return update

    assert set(search(LowMemoryRunner, trials=12, stack=8).trials.state) <= {"complete", "stopped"}


def test_out_of_memory_removes_a_worker_from_a_shared_gpu(search):
    class SharedGpuRunner(DescribedRunner):
        def make_result(self, job, epoch):
            return (
                Failure("Out of memory.", "memory")
                if self.is_first("out of memory")
                else super().make_result(job, epoch)
            )

    run = search(
        SharedGpuRunner, trials=20, gpus=1, workers=2, workers_per_gpu=2, stack=1, early_stopping=False
    )
    assert set(run.trials.state) == {"complete"}
    assert len({trial.device for trial in run.records[-5:]}) == 1


def test_job_of_an_unplaced_worker_moves_to_an_idle_one(search):
    # The cluster lacks the fifth GPU, as while an autoscaler has yet to add it.
    blocker = ray.util.placement_group([{"GPU": 4}])
    ray.get(blocker.ready())
    try:
        assert len(search(trials=4, gpus=1, workers=2).records) == 4
    finally:
        ray.util.remove_placement_group(blocker)


def test_run_without_a_worker_says_so_and_ends_at_its_time(search, capsys):
    blocker = ray.util.placement_group([{"GPU": 4}])
    ray.get(blocker.ready())
    try:
        with pytest.raises(paretune.RunError, match=r"time ran out while waiting for a worker.*1 GPU"):
            search(time=8, gpus=1, quiet=False)
    finally:
        ray.util.remove_placement_group(blocker)
    assert "waiting for a worker, since no node has 1 GPU free" in capsys.readouterr().out


def test_callback_error_reaches_the_caller(search):
    class BrokenCallback(tune.Callback):
        def on_trial_complete(self, *args, **info):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        search(trials=5, callbacks=[BrokenCallback()])


def test_gpu_is_never_silently_a_cpu_and_a_running_ray_stays(tmp_path):
    space = {"data": {"example": "line"}, "heads": ["y"], "space": QUICK_SPACE, "search": {"finals": False}}
    if not Path("/dev/nvidia0").exists():
        with pytest.raises(paretune.RunError, match=r"pip install 'tensorflow\[and-cuda\]"):
            paretune.run(space, out=tmp_path, trials=1, workers=1, quiet=True)
    assert ray.is_initialized()
    assert not [group for group in ray.util.placement_group_table().values() if group["state"] != "REMOVED"]


def test_crashing_configuration_fails_alone_in_a_stack(search):
    class CrashingRunner(DescribedRunner):
        def step(self, commands):
            marker = self.directory / "learning_rate"
            for job in commands.start.values():
                if not isinstance(job, ExportJob):
                    rate = str(job.fold_jobs[0].trial_config.learning_rate)
                    if len(commands.start) > 1 and not marker.exists():
                        marker.write_text(rate)
                    if marker.exists() and marker.read_text() == rate:
                        os._exit(1)
            return super().step(commands)

    run = search(CrashingRunner, trials=6, stack=4)
    assert run.trials.state.tolist().count("failed") == 1
    assert len(run.records) == 6


def test_actor_that_died_while_idle_costs_no_retry():
    job = ExportJob(())
    queue = JobQueue("exporting", {job: 0.0}, lambda: 1.0)
    for _ in range(3):
        worker = Assignment(WorkerResources(1), is_reused=True)
        assert worker.fill(queue, stack_size=1) == [job]
        assert worker.retry_jobs(queue, "Its node died.") == []
