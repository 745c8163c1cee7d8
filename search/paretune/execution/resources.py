"""How many workers a search requests, and with which resources."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from paretune.config.schema import SearchConfig

_DEFAULT_GPU_STACK_SIZE = 16
_GPU_THREAD_COUNT = 2
MIN_WORKER_BYTES = 1.3e9
_TEXT_BYTES = 0.7e9
_ROW_BYTES = 5000


@dataclass(frozen=True)
class WorkerResources:
    cpus: float
    gpus: float = 0
    memory: int = 0  # bytes; Ray counts them when it places workers, and enforces nothing

    @classmethod
    def from_bundle(cls, bundle: Mapping[str, float]) -> Self:
        return cls(bundle.get("CPU", 0), bundle.get("GPU", 0), int(bundle.get("memory", 0)))

    def to_bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}

    @property
    def thread_count(self) -> int:
        return _GPU_THREAD_COUNT if self.gpus else max(int(self.cpus), 1)

    def get_stack_size(self, search: SearchConfig) -> int:
        return search.stack or (_DEFAULT_GPU_STACK_SIZE if self.gpus else 1)

    def __str__(self) -> str:
        processors = f"{self.gpus:g} GPU" if self.gpus else f"{self.cpus:g} CPU"
        return processors + (f" and {self.memory / 1e9:.2g} GB" if self.memory else "")


def estimate_worker_bytes(row_count: int, *, has_text: bool) -> float:
    return MIN_WORKER_BYTES + row_count * _ROW_BYTES + has_text * _TEXT_BYTES


def plan_workers(
    nodes: Sequence[Mapping[str, float]], search: SearchConfig, worker_bytes: float, *, can_grow: bool
) -> Counter[WorkerResources]:
    """`nodes` holds each live node's Ray resources. A node with a GPU runs GPU workers only.

    Where the cluster `can_grow`, the plan may exceed it, so that its autoscaler sees the demand.
    """
    gpu_count = int(sum(node.get("GPU", 0) for node in nodes)) if search.gpus is None else search.gpus
    gpu_worker_count = int(min(gpu_count * search.workers_per_gpu, search.workers or math.inf))
    plan = Counter({WorkerResources(0, _round_down(1 / search.workers_per_gpu)): gpu_worker_count})
    cpu_nodes = [node for node in nodes if node.get("CPU") and not (gpu_count and node.get("GPU"))]
    cpu_count = int(sum(node["CPU"] for node in cpu_nodes))
    # If no node has enough memory, the largest ones run a worker all the same.
    memory = int(min(worker_bytes, max((node.get("memory", math.inf) for node in cpu_nodes), default=0)))
    count = (
        _count_slots(cpu_nodes, 1, memory) if search.workers is None else search.workers - gpu_worker_count
    )
    if count and (cpu_count or can_grow):
        while _count_slots(cpu_nodes, 1, memory) < min(count, _count_slots(cpu_nodes, 1, 0)):
            memory = int(0.8 * memory)  # `search.workers` overrides the estimate
        thread_counts = range(1, cpu_count // count + 1)
        thread_count = max(
            (n for n in thread_counts if _count_slots(cpu_nodes, n, memory) >= count), default=1
        )
        cpus = thread_count if can_grow or count <= cpu_count else _round_down(cpu_count / count)
        # On one machine the count is limit enough.
        plan[WorkerResources(cpus, memory=memory if can_grow else 0)] = count
    return +plan or Counter({WorkerResources(1): 1})  # a cluster that is scaled to zero needs a request


def divide_workers(worker_count: int, search_index: int, search_count: int) -> int:
    """An equal part for each search. The earlier ones get the remainder, and each gets at least one."""
    return max(worker_count // search_count + (search_index < worker_count % search_count), 1)


def _count_slots(nodes: Sequence[Mapping[str, float]], cpus: int, memory: int) -> int:
    """How many workers with this request Ray can place."""
    return sum(
        int(min(node["CPU"] / cpus, node.get("memory", math.inf) / memory if memory else math.inf))
        for node in nodes
    )


def _round_down(amount: float) -> float:
    return math.floor(1e4 * amount) / 1e4  # Ray counts in ten-thousandths
