import pytest

from paretune.config.schema import SearchConfig
from paretune.execution.resources import WorkerResources, divide_workers, plan_workers
from paretune.execution.runtime import has_usable_gpu_setting

LAPTOP = {"CPU": 8, "memory": 16e9}
WORKSTATION = {"CPU": 32, "GPU": 4, "memory": 128e9}


@pytest.mark.parametrize(
    ("nodes", "options", "expected"),
    [
        ([LAPTOP], {}, {(1, 0): 8}),
        ([LAPTOP | {"memory": 4e9}], {}, {(2, 0): 4}),
        ([LAPTOP], {"workers": 2}, {(4, 0): 2}),
        ([LAPTOP], {"workers": 16}, {(0.5, 0): 16}),
        ([WORKSTATION], {}, {(0, 1): 4}),
        ([WORKSTATION], {"gpus": 2, "workers_per_gpu": 3}, {(0, 0.3333): 6}),
        ([WORKSTATION], {"gpus": 0}, {(1, 0): 32}),
        ([LAPTOP, WORKSTATION], {}, {(0, 1): 4, (1, 0): 8}),
        ([{"memory": 4e9}], {}, {(1, 0): 1}),
    ],
)
def test_worker_plan(nodes, options, expected):
    plan = plan_workers(nodes, SearchConfig(**options), 1e9, can_grow=False)
    assert {(resources.cpus, resources.gpus): count for resources, count in plan.items()} == expected


def test_plan_exceeds_a_cluster_that_can_grow():
    plan = plan_workers([LAPTOP], SearchConfig(gpus=3, workers=15), 1e9, can_grow=True)
    assert plan == {WorkerResources(0, 1): 3, WorkerResources(1, memory=10**9): 12}


@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        ([(8, 16), (8, 2)], None, (10, 1, 1)),
        ([(8, 16), (8, 0.5)], None, (8, 1, 1)),
        ([(4, 16), (16, 2)], None, (6, 1, 1)),
        ([(8, 2), (8, 2)], None, (4, 4, 1)),
        ([(8, 0.5), (8, 0.2)], None, (1, 8, 0.5)),
        ([(8, 4)], 5, (5, 1, 0.8)),
    ],
)
def test_workers_request_memory_on_a_cluster(nodes, workers, expected):
    nodes = [{"CPU": cpus, "memory": gigabytes * 1e9} for cpus, gigabytes in nodes]
    ((resources, count),) = plan_workers(nodes, SearchConfig(workers=workers), 1e9, can_grow=True).items()
    assert (count, resources.cpus, resources.memory / 1e9) == expected


def test_workers_are_divided_among_searches():
    assert [divide_workers(5, index, 2) for index in range(2)] == [3, 2]
    assert divide_workers(1, 1, 2) == 1


@pytest.mark.parametrize(
    ("platform", "devices", "expected"),
    [("linux", "0,1", True), ("linux", "-1", False), ("darwin", "0", False)],
)
def test_gpus_that_cuda_lacks_are_not_counted(monkeypatch, platform, devices, expected):
    monkeypatch.setattr("sys.platform", platform)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", devices)
    assert has_usable_gpu_setting() == expected
