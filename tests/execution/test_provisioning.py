"""`--wait-for-workers`, on a simulated clock and cluster."""

import pytest

from paretune.config.schema import SearchConfig
from paretune.errors import RunError
from paretune.execution import monitor
from paretune.search.budget import Budget


class SimulatedCluster:
    """A head with 4 CPUs. One GPU joins at each of `join_times`, provided that it is requested."""

    def __init__(self, monkeypatch, join_times):
        self.time, self.requests, self._join_times = 0, [], join_times
        monkeypatch.setattr(monitor, "ray", self)
        monkeypatch.setattr(monitor, "time", self)
        self.util = self

    def sleep(self, seconds):
        self.time += seconds

    def cluster_resources(self):
        return {"CPU": 4, "GPU": sum(t <= self.time for t in self._join_times[: len(self.requests)])}

    def placement_group(self, bundles):
        self.requests.append(bundles)
        return bundles

    def remove_placement_group(self, group):
        self.requests.remove(group)


@pytest.mark.parametrize(
    ("options", "join_times", "end_time"),
    [({"gpus": 2}, [400, 430], 430), ({"gpus": 2}, [400], 490), ({}, [400], 0), ({"workers": 8}, [], 90)],
    ids=["all join", "one never joins", "no GPU requested", "more CPUs than the cluster has"],
)
def test_wait_does_not_count_against_the_time(monkeypatch, options, join_times, end_time):
    cluster = SimulatedCluster(monkeypatch, join_times)
    budget = Budget(0, seconds=180, clock=lambda: cluster.time)
    monitor.wait_for_resources(SearchConfig(**options), budget, lambda label: None)
    assert (cluster.time, budget.seconds_left, cluster.requests) == (end_time, 180, [])


def test_timeout_without_any_gpu(monkeypatch):
    cluster, labels = SimulatedCluster(monkeypatch, []), set()
    with pytest.raises(RunError, match="No GPU joined the cluster within 30 minutes"):
        monitor.wait_for_resources(SearchConfig(gpus=4), Budget(0, clock=lambda: cluster.time), labels.add)
    assert (labels, cluster.requests) == ({"waiting for GPUs to join (0/4)"}, [])
