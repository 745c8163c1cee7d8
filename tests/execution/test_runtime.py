"""The start and the end of a local Ray, which use its private API."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import ray
from running import wait_until
from simulation import make_document
from tuning import run_with_ray

import paretune
from paretune.config.schema import SearchConfig
from paretune.execution.runtime import connect_to_ray, prestart_workers
from paretune.process import restore_environment


def is_alive(process):
    try:
        return process.status() != "zombie"
    except psutil.NoSuchProcess:
        return False


def find_descendants():
    return set(filter(is_alive, psutil.Process().children(recursive=True)))


def get_process_state():
    loggers = map(logging.getLogger, ("ray", "optuna", "paretune", None))
    logging_state = [(list(logger.handlers), logger.level, logger.propagate) for logger in loggers]
    streams = sys.stdout, sys.stderr
    return dict(os.environ), signal.getsignal(signal.SIGTERM), tempfile.gettempdir(), logging_state, streams


def test_search_uses_the_prestarted_worker_and_leaves_nothing(tmp_path):
    def describe_process(context, resources):
        child = subprocess.Popen(["sleep", "600"])
        modules = sorted({"keras", "matplotlib", "scipy.signal"} & set(sys.modules))
        raise paretune.RunError(f"{os.getpid()} {child.pid} {modules}")

    def find_workers():
        return [process for process in find_descendants() if process.name() == "ray::IDLE"]

    state, previous_processes = get_process_state(), find_descendants()
    with restore_environment(), prestart_workers(SearchConfig(workers=1), None):  # as `Launcher` nests them
        (worker,) = wait_until(find_workers)
        processes, scratch_directory = find_descendants() - previous_processes, Path(os.environ["TMPDIR"])
        assert not any("dashboard" in process.name().lower() for process in processes)
        assert list(scratch_directory.glob("session_*"))
        assert signal.getsignal(signal.SIGTERM) == state[1]
        with pytest.raises(paretune.RunError, match=rf"^{worker.pid} \d+ \['keras'\]") as error:
            run_with_ray(make_document(), tmp_path, describe_process, trials=1)

    assert get_process_state() == state
    assert not ray.is_initialized()
    assert not scratch_directory.exists()
    child_pid = int(str(error.value).split()[1])
    wait_until(lambda: not (psutil.pid_exists(child_pid) and is_alive(psutil.Process(child_pid))))
    wait_until(lambda: not any(map(is_alive, processes)))


def test_bad_table_stops_the_prestarted_ray(tmp_path):
    state, processes = get_process_state(), find_descendants()
    with pytest.raises(paretune.InputError, match=r"absent\.csv"):
        paretune.run(tmp_path / "absent.csv", targets=["y"], out=tmp_path / "run")
    assert (get_process_state(), ray.is_initialized()) == (state, False)
    assert find_descendants() <= processes


def test_runtime_environments_still_work():
    """Tune's Weights & Biases callback needs one."""
    with connect_to_ray(None):
        task = ray.remote(runtime_env={"env_vars": {"NAME": "value"}})(lambda: os.environ["NAME"])
        assert ray.get(task.remote()) == "value"
