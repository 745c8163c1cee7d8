"""Every use of Ray's private API, each with its reason. Ray's minor version is pinned because of these."""

import os
import secrets
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
import ray

if TYPE_CHECKING:  # Ray starts before Tune is imported
    from ray import tune
    from ray.tune.experiment import Trial


@contextmanager
def replace_attributes(target: object, **values: Any) -> Iterator[None]:
    previous = {name: getattr(target, name) for name in values}
    try:
        for name, value in values.items():
            setattr(target, name, value)
        yield
    finally:
        for name, value in previous.items():
            setattr(target, name, value)


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


@contextmanager
def keep_sigterm_handler() -> Iterator[None]:
    """`ray.init` would install a handler that exits at once, and leave it in the caller's process."""
    from ray._private import utils

    with replace_attributes(utils, set_sigterm_handler=_do_nothing):
        yield


@contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """For a local Ray: binds to loopback, starts no server that connects out, and uses its own token."""
    from ray._private import node, ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    with ExitStack() as stack:
        # Otherwise Ray writes a permanent token into the user's home. It caches the one that it reads.
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        AuthenticationTokenLoader.instance().reset_cache()
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        # These two are read from the environment when Ray is imported, which the caller may have done.
        stack.enter_context(
            replace_attributes(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False)
        )
        # The API server asks three cloud metadata addresses who hosts it, whatever the settings. A search
        # on one machine needs neither that server, nor the autoscaler, nor the forwarding of logs.
        unneeded = dict.fromkeys(["start_api_server", "start_monitor", "start_log_monitor"], _do_nothing)
        stack.enter_context(replace_attributes(node.Node, **unneeded))
        yield


def init_local_ray(
    directory: str, get_prestart_count: Callable[[dict[str, float]], int], **options: Any
) -> None:
    """`ray.init`, with its files in `directory`. `get_prestart_count` receives the node's resources."""
    from ray._private import services, utils

    start_process = services.start_ray_process

    def start_with_overrides(command: list[str], *args: Any, **kwargs: Any) -> Any:
        flags = dict(argument.partition("=")[::2] for argument in command)
        if "--raylet_socket_name" in flags:  # the last of a repeated flag applies
            fields = flags["--static_resource_list"].split(",")
            count = get_prestart_count(dict(zip(fields[::2], map(float, fields[1::2]), strict=True)))
            # Ray would start one worker process for each core, however few the search uses.
            command = [*command, f"--num_prestart_python_workers={count}", _disable_dashboard_agent(flags)]
        return start_process(command, *args, **kwargs)

    with (
        replace_attributes(services, start_ray_process=start_with_overrides),
        replace_attributes(utils, get_dashboard_dependency_error=ImportError),  # it imports them all
    ):
        ray.init(address="local", include_dashboard=False, _temp_dir=directory, **options)


def stop_local_ray() -> None:
    """`ray.shutdown` gives the raylet up to a second to exit, although nothing of its state is needed."""
    from ray._private import node, worker

    local_node: Any = worker._global_node
    processes = []
    if local_node:
        with suppress(psutil.Error):  # the workers, and what the user's code has started
            processes = psutil.Process(local_node.all_processes["raylet"][0].process.pid).children(
                recursive=True
            )
    kill_all = node.Node.kill_all_processes
    with replace_attributes(
        node.Node, kill_all_processes=lambda self, **options: kill_all(self, check_alive=False)
    ):
        ray.shutdown()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _disable_dashboard_agent(raylet_flags: dict[str, str]) -> str:
    """The raylet waits a second for this agent's ports, although there is no dashboard. Returns a flag."""
    raylet: Any = ray._raylet
    for name in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
        port_name = getattr(raylet, f"{name}_PORT_NAME")
        raylet.persist_port(raylet_flags["--session_dir"], raylet_flags["--node_id"], port_name, -1)
    # The raylet needs a live process in its place. This one ends when the raylet's pipe closes.
    os.environ["RAY_enable_pipe_based_agent_to_parent_health_check"] = "1"  # noqa: SIM112
    # A shell would unblock SIGINT, so Ctrl-C would end it, and the raylet with it.
    return "--dashboard_agent_command=" + subprocess.list2cmdline(
        [sys.executable, "-I", "-S", "-c", "input()"]
    )


@contextmanager
def reduce_tune_overhead(*, is_local: bool) -> Iterator[None]:
    """For one experiment. With `is_local`, the workers have inherited the driver's environment."""
    from ray.air._internal import usage
    from ray.tune.execution import class_cache
    from ray.tune.experiment import trial

    with ExitStack() as stack:
        # For its usage statistics, Tune would import MLflow and every other tracker that is installed.
        stack.enter_context(replace_attributes(usage, tag_callbacks=_do_nothing))
        # Each trial would fetch and unpickle the Trainable's class from Ray's key-value store.
        get_class = cache(trial.get_trainable_cls)
        stack.enter_context(
            replace_attributes(trial, get_trainable_cls=get_class, validate_trainable=get_class)
        )
        if is_local:  # an actor with a runtime environment cannot use a prestarted process
            stack.enter_context(
                replace_attributes(class_cache, DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=())
            )
        yield


def is_placed(actor: Any) -> bool:
    """Whether the actor has its resources and a process. The public state API needs the API server."""
    from ray._private import state

    return bool(state.actors(actor._actor_id.hex()).get("Pid"))


class ControllerAccess:
    """What a search needs from the `TuneController`, beyond what a scheduler is meant to call."""

    def __init__(self, scheduler_view: Any) -> None:
        self._controller = scheduler_view._tune_controller
        self._manager, self._cache = self._controller._actor_manager, self._controller._actor_cache
        self._cache._may_keep_one = False
        self._idle_limits: Counter[tune.PlacementGroupFactory] = Counter()

    @property
    def placed_actor_count(self) -> int:
        return self._manager.num_live_actors

    def has_idle_actor(self, request: tune.PlacementGroupFactory) -> bool:
        return self._cache.has_cached_object(request)

    def has_actor_request(self, trial: Trial) -> bool:
        """Tune would give an idle actor to a trial whose own is starting, and kill that one, every time."""
        return trial in self._controller._trial_to_actor

    def keep_idle_actors(self, limits: Counter[tune.PlacementGroupFactory]) -> None:
        """Tune kills an actor unless a pending trial needs it, and a new one costs seconds of imports."""
        for request in {*limits, *self._idle_limits}:
            self._cache.increase_max(request, limits[request] - self._idle_limits[request])
        self._idle_limits = limits

    def release_results(self, trial: Trial) -> None:
        """Tune holds an actor's futures until its trial ends, so a stack's would keep every checkpoint."""
        self._manager._tracked_actors_to_task_futures[self._controller._trial_to_actor[trial]].clear()

    def remove_finished_trial(self, trial: Trial) -> None:
        """Tune keeps every ended trial, scans them all at each step and pickles them at the end."""
        controller = self._controller
        controller._trials.remove(trial)
        for name in ("_live_trials", "_stopped_trials", "_failed_trials", "_trials_to_cache"):
            getattr(controller, name).discard(trial)
        controller._trial_metadata.pop(trial.trial_id, None)
        with suppress(OSError):
            Path(str(trial.local_path)).rmdir()

    def is_waiting_for_resources(self, trial: Trial) -> bool:
        """Whether the trial waits for resources, as opposed to having an actor that is starting."""
        actor = self._controller._trial_to_actor.get(trial)
        return actor is not None and actor not in self._manager._live_actors_to_ray_actors_resources

    def cancel_pending_trial(self, trial: Trial) -> None:
        """Stops a trial that waits for resources. Tune would go on counting it as staged."""
        self._controller._unstage_trial_with_resources(trial)
        self._controller.stop_trial(trial)

    def take_actors(self) -> list[tuple[Any, dict[str, float], Callable[[], None]]]:
        """Ends the experiment, but keeps its actors for the stages after the search, which Tune cannot do.

        Returns each actor with its resources, and a function that frees them.
        """
        controller, manager = self._controller, self._manager
        controller.search_alg.set_finished()
        controller._trial_to_actor.clear()
        controller._actor_to_trial.clear()
        for trial in controller.get_trials():
            trial.set_status(trial.TERMINATED)
        list(self._cache.flush_cached_objects(force_all=True))
        for tracked_actor in list(manager._pending_actors_to_attrs):
            manager.remove_actor(tracked_actor)
        actors: list[Any] = []
        for tracked_actor, (actor, acquired) in manager._live_actors_to_ray_actors_resources.items():
            release = partial(ray.util.remove_placement_group, acquired.placement_group)
            manager._resource_manager._acquired_pgs.discard(acquired.placement_group)
            if tracked_actor in controller._stopping_actors:
                release()
            else:
                actors.append((actor, acquired.resource_request.required_resources, release))
        manager._live_actors_to_ray_actors_resources.clear()
        manager._live_actors_to_kill.clear()
        controller._stopping_actors.clear()
        return actors


def set_last_result(trial: Trial, result: dict[str, Any]) -> None:
    """`Trial.update_last_result` would count it as another result in the trial's metric statistics."""
    trial.run_metadata.last_result = result


def get_actor(trial: Trial) -> Any:
    """Tune has no other way to send a running trial a message, or to kill one that hangs."""
    return trial.temporary_state.ray_actor
