"""Workers that crash or hang, under real Ray Tune."""

import math
import os
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from simulation import make_document
from tuning import DescribedRunner, RecordingCallback, run_with_ray, start_ray

import paretune
from paretune.search.budget import Budget
from paretune.training.jobs import ExportJob, WorkerUpdate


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


@pytest.fixture
def short_deadlines(monkeypatch):
    monkeypatch.setattr("paretune.execution.status._OPTIONAL_WORKER_SECONDS", 1)
    monkeypatch.setattr("paretune.execution.status._REQUIRED_WORKER_SECONDS", 0.4)


@pytest.fixture
def expire_budget(monkeypatch):
    """Returns a function that takes a condition. The run's time is up once that holds."""

    def expire_when(condition, **limits):
        budget = Budget(0, seconds=1000, clock=lambda: 1000 if condition() else 0, **limits)
        monkeypatch.setattr(Budget, "from_config", lambda *arguments: budget)

    return expire_when


def test_crashed_or_hung_worker_costs_one_retry(search):
    class FaultyRunner(DescribedRunner):
        def step(self, commands):
            jobs = list(commands.start.values())
            if jobs and isinstance(jobs[0], ExportJob) and self.is_first("crash in export"):
                os._exit(1)
            if jobs and self.is_first("crash"):
                os._exit(1)
            if jobs and self.is_first("hang"):
                time.sleep(3600)
            return super().step(commands)

    callback = RecordingCallback()
    run = search(FaultyRunner, trials=3, worker_timeout=3, early_stopping=False, callbacks=[callback])
    assert run.trials.state.tolist() == ["failed", "complete", "complete"]
    assert "lost twice: Worker on a node timed out after 3 s (search.worker_timeout)" in run.records[0].error
    assert len(callback.failed) == 2
    assert run.is_finished


def test_compilation_is_not_a_timeout(search):
    class CompilingRunner(DescribedRunner):
        deferred = None

        def step(self, commands):
            if self.is_first("announced"):
                self.deferred = commands
                return WorkerUpdate(seconds_left=dict.fromkeys(commands.start, 0.0), will_compile=True)
            time.sleep(4 if self.deferred else 0)
            commands, self.deferred = self.deferred or commands, None
            return super().step(commands)

    callback = RecordingCallback()
    search(CompilingRunner, trials=1, worker_timeout=3, callbacks=[callback])
    assert (len(callback.completed), callback.failed) == (1, [])


class HangingRunner(DescribedRunner):
    """Compiles for ever once `trial_count` trials have started."""

    trial_count, will_compile = 0, False

    def step(self, commands):
        if self.will_compile:
            self.hang()
        self.trial_count -= len(commands.start)
        if self.trial_count < 0 and self.is_first("announced"):
            self.will_compile = True
            return WorkerUpdate(seconds_left=dict.fromkeys(commands.start, 0.0), will_compile=True)
        return super().step(commands)

    def hang(self):
        (self.directory / "hung").touch()
        time.sleep(3600)


@pytest.mark.usefixtures("short_deadlines")
@pytest.mark.parametrize("phase", ["start", "compile", "start for the export"])
def test_hang_without_a_model_ends_the_run_at_its_time(search, tmp_path, expire_budget, phase):
    class Runner(HangingRunner):
        trial_count = 0 if phase == "compile" else math.inf

        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            if phase == "start" or not self.is_first("started"):
                self.hang()

        def step(self, commands):
            if any(isinstance(job, ExportJob) for job in commands.start.values()):
                os._exit(1)
            return super().step(commands)

    expire_budget((tmp_path / "hung").exists, trial_limit=1)
    activity = "tracing and compiling" if phase == "compile" else "starting and importing"
    with pytest.raises(paretune.RunError, match=rf"time ran out before a model.*has spent \d+ s {activity}"):
        search(Runner)


@pytest.mark.usefixtures("short_deadlines")
def test_hang_in_a_custom_model_does_not_wait_for_the_timeout(tmp_path, expire_budget):
    class Runner(HangingRunner):
        will_compile = True  # hangs in its first step, which it has not announced

    (tmp_path / "model.py").write_text("def build(inputs, heads): ...")
    document = make_document({"epochs": 5}) | {"model": f"{tmp_path}/model.py:build"}
    expire_budget((tmp_path / "hung").exists)
    with pytest.raises(paretune.RunError, match=r"time ran out before a model.*in one step"):
        run_with_ray(document, tmp_path / "run", partial(Runner, directory=tmp_path))


def test_hung_compilation_is_cancelled_if_there_is_a_model(search, tmp_path, expire_budget, monkeypatch):
    class Runner(HangingRunner):
        trial_count = 2

    monkeypatch.setattr("paretune.execution.status._OPTIONAL_WORKER_SECONDS", 1)
    expire_budget((tmp_path / "hung").exists)
    callback = RecordingCallback()
    with pytest.warns(UserWarning, match="tracing and compiling a network. Its work was cancelled"):
        run = search(Runner, early_stopping=False, callbacks=[callback])
    assert run.is_finished
    assert [trial.last_result["state"] for trial in callback.completed] == ["complete"] * 2 + ["cancelled"]


@pytest.mark.usefixtures("short_deadlines")
def test_script_on_a_gpu_and_one_that_never_reports(tmp_path, expire_budget):
    def create_runner(context, resources):
        from paretune.training.script import ScriptRunner  # the real factory would refuse a logical GPU

        return ScriptRunner(context)

    def train(params, report):
        import keras

        if params["should_hang"]:
            Path(params["marker"]).touch()
            time.sleep(3600)
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        report({"gpu": int(os.environ["CUDA_VISIBLE_DEVICES"])})
        return model

    def search_script(name, should_hang, **options):
        space = {"should_hang": should_hang, "marker": str(tmp_path / "hung"), "width": [1, 2, 3]}
        document = {"train": train, "objectives": {"gpu": "minimize"}, "space": space}
        return run_with_ray(document, tmp_path / name, create_runner, gpus=1, **options)

    callback = RecordingCallback()
    run = search_script("run", False, trials=3, callbacks=[callback])
    assert run.trials.state.tolist() == ["complete"] * 3
    assert set(run.trials["val/gpu"]) in ({0}, {1}, {2}, {3})
    assert not any(trial.stub for trial in callback.started)  # a GPU's default is a stack

    expire_budget((tmp_path / "hung").exists)
    with pytest.raises(paretune.RunError, match="without a call of report"):
        search_script("hanging", True)
