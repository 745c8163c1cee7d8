"""A node that joins during a search. The test runs this file in a network namespace with only loopback."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

NAMESPACE = ["unshare", "--net", "--map-root-user", "sh", "-ec", 'ip link set lo up; exec "$@"', "namespace"]


def can_isolate():
    has_tools = shutil.which("unshare") and shutil.which("ip")
    return has_tools and subprocess.run([*NAMESPACE, "true"], capture_output=True).returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(not can_isolate(), reason="needs iproute2 and network namespaces")
def test_late_node_gets_as_many_workers_as_its_memory_holds(tmp_path):
    process = subprocess.run([*NAMESPACE, sys.executable, __file__, tmp_path], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    workers = [json.loads(device) for device in json.loads(process.stdout.splitlines()[-1])]
    assert len(workers) == len({node_id for node_id, _, _ in workers}) == 2
    assert all(memory > 1e9 for _, _, memory in workers)


def search_with_late_node(directory):
    import os

    import ray
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from simulation import SimulatedRunner, make_document
    from tuning import run_with_ray, start_ray

    class Runner(SimulatedRunner):
        def __init__(self, context, resources):
            super().__init__(context, resources)
            self.description = [ray.get_runtime_context().get_node_id(), os.getpid(), resources.memory]

        def step(self, commands):
            (directory / f"worker-{os.getpid()}").touch()
            self._step_seconds = 0.01 if len(list(directory.glob("worker-*"))) > 1 else 1
            return super().step(commands)

        def make_result(self, job, epoch):
            return replace(super().make_result(job, epoch), device=json.dumps(self.description))

    class AddNode(ray.tune.Callback):
        node = None

        def on_trial_complete(self, *args, **info):
            address = ray.get_runtime_context().gcs_address
            options = {"num_cpus": 4, "num_gpus": 0, "memory": 2 * 10**9, "object_store_memory": 10**8}
            self.node = self.node or Node(RayParams(gcs_address=address, **options), head=False)

    with start_ray(sys.modules[__name__], num_cpus=1):
        run = run_with_ray(
            make_document(), directory / "run", Runner, trials=40, workers=None, callbacks=[AddNode()]
        )
    print(json.dumps(sorted({trial.device for trial in run.records})))


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    search_with_late_node(Path(sys.argv[1]))
