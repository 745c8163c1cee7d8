"""Starts Ray on this machine alone, or joins a cluster. The caller's process state is restored afterwards."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from paretune.config.schema import SearchConfig
from paretune.errors import RunError
from paretune.execution.cleanup import create_scratch_directory
from paretune.execution.resources import MIN_WORKER_BYTES, plan_workers
from paretune.process import restore_environment

_logger = logging.getLogger(__name__)

_ENVIRONMENT = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # the user's code may open files by relative paths
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "TUNE_MAX_PENDING_TRIALS_PG": "1024",
}
_LOG_FORMAT = "%(asctime)s %(name)s: %(message)s"
_LOCAL_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this is what keeps Ray on loopback
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_task_events_report_interval_ms": "0",  # only the dashboard reads them
    "RAY_worker_niceness": "0",  # the default adds 15, which starves the workers on a loaded machine
    "TF_CPP_MIN_LOG_LEVEL": "2",
}
_PRESTART_ENVIRONMENT = {
    "RAY_enable_worker_prestart": "1",
    "RAY_preload_python_modules": "paretune.execution.preload",
    # A large table may leave memory for fewer workers than were prestarted. The others exit.
    "RAY_num_workers_soft_limit": "0",
    "RAY_idle_worker_killing_time_threshold_ms": "20000",
}
_MAX_WORKER_LOG_CHARACTERS = 20_000


@dataclass
class _LocalRay:
    """A Ray that this process has started, and that no search has connected to yet."""

    exit_stack: ExitStack
    directory: str
    log_records: list[logging.LogRecord]  # of its start, which can precede the run directory


_prestarted: list[_LocalRay] = []  # at most one, as a process has one Ray


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Sends the warnings of paretune, Ray and Optuna to a file instead of the terminal."""
    with restore_environment():
        os.environ.update(_ENVIRONMENT)
        import optuna  # each of the two adds its own handler when it is imported
        import ray.tune

    from paretune.execution.ray_internals import replace_attributes

    with ExitStack() as stack:
        handler = logging.StreamHandler(stack.enter_context(path.open("a", encoding="utf-8", buffering=1)))
        handler.setFormatter(logging.Formatter(_LOG_FORMAT))
        handler.setLevel(logging.WARNING)
        for name in ("paretune", ray.__name__, optuna.__name__):
            stack.enter_context(
                replace_attributes(logging.getLogger(name), handlers=[handler], propagate=False)
            )
        yield


@contextmanager
def prestart_workers(
    search: SearchConfig, address: str | None, worker_bytes: float = MIN_WORKER_BYTES
) -> Iterator[None]:
    """Starts a local Ray for `connect_to_ray`, whose workers import TensorFlow while the caller continues.

    It does nothing with an `address`, or if Ray is running.
    """

    def count_workers(node: dict[str, float]) -> int:
        count = plan_workers([node], search, worker_bytes, can_grow=False).total()
        return min(count, search.trials or count)

    with ExitStack() as stack:
        if address is None and not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
            _prestarted.append(_start_local_ray(stack, count_workers))
            stack.callback(_prestarted.clear)
        yield


@contextmanager
def connect_to_ray(address: str | None) -> Iterator[bool]:
    """Yields whether the Ray is shared: one that the caller started is used, and left running."""
    with _prestarted[0].exit_stack if _prestarted else ExitStack() as stack:
        _set_environment(stack)
        import ray

        from paretune.execution.ray_internals import keep_sigterm_handler

        if ray.is_initialized() and not _prestarted:
            yield True
            return
        if address is None:
            local_ray = _prestarted.pop() if _prestarted else _start_local_ray(stack, None)
            for record in local_ray.log_records:
                logging.getLogger("ray").handle(record)
            stack.callback(_copy_worker_logs, Path(local_ray.directory))
        else:
            try:
                with keep_sigterm_handler():
                    ray.init(address=address, **_get_logging_options())
            except ConnectionError as error:
                raise RunError(f"Cannot join the Ray cluster at {address}: {error}") from None
            stack.callback(ray.shutdown)
        yield address is not None


def has_usable_gpu_setting() -> bool:
    """False where Ray would count a GPU that CUDA lacks: Apple Silicon's, or the -1 that hides them all."""
    return sys.platform != "darwin" and not os.environ.get("CUDA_VISIBLE_DEVICES", "").strip().startswith("-")


def _set_environment(stack: ExitStack) -> None:
    stack.enter_context(restore_environment())
    os.environ.update(_ENVIRONMENT)


def _get_logging_options() -> dict[str, Any]:
    """These leave Ray's logger as it is. `configure_logging=False` would remove its handlers."""
    level = logging.getLogger("ray").level
    return {"log_to_driver": False, "logging_level": level, "logging_format": _LOG_FORMAT}


def _start_local_ray(stack: ExitStack, count_workers: Callable[[dict[str, float]], int] | None) -> _LocalRay:
    """`stack` stops it. Without `count_workers`, no worker is prestarted."""
    _set_environment(stack)
    from paretune.execution import ray_internals

    directory = stack.enter_context(create_scratch_directory())
    os.environ.update(_LOCAL_ENVIRONMENT | (_PRESTART_ENVIRONMENT if count_workers else {}), TMPDIR=directory)
    stack.enter_context(ray_internals.restrict_to_loopback())
    stack.callback(ray_internals.stop_local_ray)
    cpu_count, log_buffer = os.process_cpu_count(), BufferingHandler(capacity=1000)
    with (
        ray_internals.keep_sigterm_handler(),
        ray_internals.replace_attributes(logging.getLogger("ray"), handlers=[log_buffer], propagate=False),
    ):
        ray_internals.init_local_ray(
            directory,
            count_workers or (lambda node: 0),
            num_cpus=cpu_count if cpu_count != os.cpu_count() else None,  # Ray itself reads container limits
            num_gpus=None if has_usable_gpu_setting() else 0,
            **_get_logging_options(),
        )
    return _LocalRay(stack, directory, log_buffer.buffer)


def _copy_worker_logs(directory: Path) -> None:
    for path in sorted(directory.glob("session_2*/logs/worker-*.[oe][ur][tr]")):
        _logger.warning("%s:\n%s", path.name, path.read_text(errors="replace")[-_MAX_WORKER_LOG_CHARACTERS:])
