"""Real searches for tests: in this process without Ray, or through the command line."""

import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from unittest import mock

import paretune
from paretune.execution.assignment import Assignment, InProcessExecutor
from paretune.execution.resources import WorkerResources
from paretune.training.jobs import ScriptContext, is_intermediate

COMMAND = [sys.executable, "-m", "paretune"]
QUICK_SPACE = {
    "epochs": 8,
    "trunk_width": [8, 16],
    "trunk_depth": 1,
    "branch_depth": 0,
    "loss_balance": "fixed",
}


class InProcessSearchExecutor(InProcessExecutor):
    """Replaces `RayExecutor`, with this process as the one worker."""

    def run_search(self, stage):
        worker = Assignment(WorkerResources(1))
        while worker.fill(stage, self.stack_size) or worker.jobs:
            for job, result in worker.receive(self.runner.step(worker.take_commands(stage))):
                if is_intermediate(result) and stage.should_prune(job, result):
                    worker.cancel(job)
                if job not in worker.jobs:
                    stage.tell(job, result, "")
            worker.apply_time_limit(stage)
        self.runner.step(worker.take_commands(stage))


def create_runner(context):
    if isinstance(context, ScriptContext):
        from paretune.training.script import ScriptRunner

        return ScriptRunner(context)
    from paretune.training.job_runner import JobRunner

    return JobRunner(context, stack_size=context.config.search.stack or 1)


@contextmanager
def search_in_process(runner_factory=create_runner, fits_references=False):
    """The process for the reference models takes seconds to start, so it is off by default."""

    def create_executor(context, *arguments):
        executor = InProcessSearchExecutor(runner_factory(context))
        executor.stack_size = context.config.search.stack or 1
        return nullcontext(executor)

    with (
        mock.patch("paretune.execution.executor.RayExecutor", create_executor),
        mock.patch("paretune.execution.runtime.prestart_workers", lambda *arguments: nullcontext()),
        nullcontext()
        if fits_references
        else mock.patch("paretune.execution.references.make_reference_task", return_value=None),
    ):
        yield


def run_in_process(space, out, runner_factory=create_runner, fits_references=False, **options):
    with search_in_process(runner_factory, fits_references):
        return paretune.run(space, out=out, **{"quiet": True} | options)


def cli(*arguments, status=0, **options):
    """Runs a command, checks its exit status and returns the finished process."""
    process = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options
    )
    assert process.returncode == status, process.stdout + process.stderr
    return process


def wait_until(condition, timeout=120):
    """The timeout only turns a hang into a failure."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value
