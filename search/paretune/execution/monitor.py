"""Follows the cluster's nodes and its other searches: this search's worker plan, and `--wait-for-workers`."""

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import ray

from paretune.config.schema import SearchConfig
from paretune.errors import InputError, RunError
from paretune.execution.resources import WorkerResources, divide_workers, plan_workers
from paretune.search.budget import Budget

_NAMESPACE = "paretune-searches"
_POLL_SECONDS = 2.0
_FIRST_NODE_SECONDS = 1800  # for the first node, which a cloud must boot and set up
_OTHER_NODES_SECONDS = 90  # for the others, which may never come: spot capacity and max_workers are limited
_JOIN_POLL_SECONDS = 1


class _SearchMarker:
    """A named actor ends with its driver, so the names of these list the searches that are alive."""


class ResourceMonitor:
    def __init__(self, search: SearchConfig, worker_bytes: float, *, is_shared: bool) -> None:
        """`is_shared` is False for a Ray that this search started, which neither grows nor has other users."""
        self._search, self._worker_bytes, self.is_shared = search, worker_bytes, is_shared
        self._name = str(time.time_ns())
        self._max_stack_sizes: dict[WorkerResources, int] = {}
        self._removed_gpu_worker_count = 0
        gpu_count = int(ray.cluster_resources().get("GPU", 0))
        if not is_shared and (search.gpus or 0) > gpu_count:
            raise InputError(f"--gpus is {search.gpus}, but this machine has {gpu_count}.")
        if is_shared:
            marker_class: Any = ray.remote(_SearchMarker)
            self._marker = marker_class.options(name=self._name, namespace=_NAMESPACE, num_cpus=0).remote()
        self._poll()

    def get_plan(self) -> Counter[WorkerResources]:
        if self.is_shared and time.monotonic() - self._poll_time > _POLL_SECONDS:
            self._poll()
        removed_count = self._removed_gpu_worker_count
        return Counter(
            {
                resources: max(count - removed_count, 1) if resources.gpus else count
                for resources, count in self._plan.items()
            }
        )

    def get_stack_size(self, resources: WorkerResources) -> int:
        return int(
            min(resources.get_stack_size(self._search), self._max_stack_sizes.get(resources, math.inf))
        )

    def reduce_load(self, resources: WorkerResources, job_count: int) -> bool:
        """After an out-of-memory error: halves the stack, or else removes a worker from a shared GPU.

        False if neither is possible.
        """
        if job_count > 1:
            self._max_stack_sizes[resources] = job_count // 2
            return True
        gpu_count = math.ceil(self._plan[resources] * resources.gpus)
        can_remove = 0 < gpu_count < self.get_plan()[resources]
        self._removed_gpu_worker_count += can_remove
        return can_remove

    def close(self) -> None:
        if self.is_shared:
            ray.kill(self._marker)

    def _poll(self) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self.node_count, self._poll_time = len(nodes), time.monotonic()
        self._plan = plan_workers(nodes, self._search, self._worker_bytes, can_grow=self.is_shared)
        actors = ray.util.list_named_actors(all_namespaces=True) if self.is_shared else []
        names = sorted({self._name, *(actor["name"] for actor in actors if actor["namespace"] == _NAMESPACE)})
        if len(names) > 1:
            unlimited = self._search.model_copy(update={"workers": None})
            capacity = plan_workers(nodes, unlimited, self._worker_bytes, can_grow=True)
            max_count = sum(
                divide_workers(count, names.index(self._name), len(names)) for count in capacity.values()
            )
            self._plan = Counter(
                {resources: min(count, max_count) for resources, count in self._plan.items()}
            )


def wait_for_resources(search: SearchConfig, budget: Budget, show_label: Callable[[str], None]) -> None:
    """Waits for `search.gpus` GPUs, or else `search.workers` CPUs, and extends `budget` by that time."""
    resource, expected_count = ("GPU", search.gpus) if search.gpus else ("CPU", search.workers or 1)

    def count_resources() -> int:
        return int(ray.cluster_resources().get(resource, 0))

    start_time = budget.clock()
    deadline = start_time + _FIRST_NODE_SECONDS
    # Unlike `request_resources`, placement groups add to other searches' demand, and end with this process.
    request_count = expected_count if count_resources() < expected_count else 0
    groups = [ray.util.placement_group([{resource: 1}]) for _ in range(request_count)]
    try:
        while (count := count_resources()) < expected_count and budget.clock() < deadline:
            if count:
                deadline = min(deadline, budget.clock() + _OTHER_NODES_SECONDS)
            budget.start_time += (now := budget.clock()) - start_time
            start_time = now
            show_label(f"waiting for {resource}s to join ({count}/{expected_count})")
            time.sleep(_JOIN_POLL_SECONDS)
    finally:
        for group in groups:
            ray.util.remove_placement_group(group)
    if not count:
        raise RunError(
            f"No {resource} joined the cluster within {_FIRST_NODE_SECONDS // 60} minutes. The autoscaler's log"
            " says why: see `ray status` on the head, or `ray monitor CLUSTER.yaml`."
        )
    budget.start_time += budget.clock() - start_time
