"""A real `ray up` over ssh, and a search's lifecycle on that cluster."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from subprocess import DEVNULL

import numpy as np
import pandas as pd
import pytest
from cluster.fixture import WORKER_PYTHON, ClusterFixture
from cluster.hosts import HOST_MARKS, boot_hosts, wait_until
from cluster.trees import write_tree

from paretune.storage.records import read_card
from paretune.storage.run import Run
from paretune.storage.study import read_trials

pytestmark = HOST_MARKS

TRIAL_COUNT = 120  # enough for the worker to die in mid-search
SPACE = """
data: ../the table.csv
heads: [sum, product]
space: {epochs: 20}
search: {finals: false, front_size: 2}
"""
SCRIPT = """
import socket
import keras

def train(params, report):
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(params["width"])])
    report({"val_loss": 1 / params["width"] + (socket.gethostname() == "head")})
    return model
"""
SCRIPT_SPACE = """
train: script.py:train
objectives: {val_loss: minimize}
space: {width: {min: 2, max: 10000}}
"""
REQUEST_WITHOUT_TOKEN = """
import http.client
connection = http.client.HTTPConnection("127.0.0.1", 8265)
connection.request("GET", "/api/jobs/")
print(connection.getresponse().status)
"""


@pytest.fixture
def cluster(tmp_path):
    with boot_hosts(tmp_path, "client", "head", "worker") as hosts:
        cluster = ClusterFixture(*hosts)
        a, b = np.random.default_rng(0).normal(size=(2, 400))
        table = pd.DataFrame({"a": a, "b": b, "sum": a + b, "product": a * b})
        table.to_csv(cluster.client.home / "the table.csv", index=False)
        files = {"demo.yaml": SPACE, "script.py": SCRIPT, "script.yaml": SCRIPT_SPACE}
        write_tree(cluster.client.home / "spaces", {name: text.encode() for name, text in files.items()})
        yield cluster
    # pytest would keep these gigabytes. Deleting them takes minutes on some disks, so nothing waits for it.
    installations = [node.home / name for node in hosts for name in (".paretune", ".cache")]
    subprocess.run(
        ["setsid", "--fork", "rm", "-rf", *installations], stdout=DEVNULL, stderr=DEVNULL, check=True
    )


def test_cluster_lifecycle(cluster):
    cluster.run_ray("up")
    check_setup(cluster)
    check_access(cluster)
    check_search_survives_node_failure(cluster)
    cluster.run_ray("down")
    assert "ray up cluster.yaml" in cluster.run_cli("list", status=1)
    check_fetch_and_predict(cluster)
    cluster.worker.boot(cluster.client)
    cluster.run_ray("up")
    assert get_list_row(cluster) == ["demo", "finished", str(TRIAL_COUNT)]
    check_resume_and_stop(cluster)
    check_script_search(cluster)


def check_setup(cluster):
    wait_until(lambda: "/2.0 CPU" in cluster.head.run("ray", "status"), "the worker to join")
    nodes = (cluster.head, cluster.worker)
    versions = {node.run(".paretune/venv/bin/python", "--version") for node in nodes}
    assert len(versions) == (2 if WORKER_PYTHON else 1)


def check_access(cluster):
    assert cluster.head.run("python", "-c", REQUEST_WITHOUT_TOKEN) == "401\n"
    assert "token" in cluster.run_cli("list", status=1, RAY_AUTH_TOKEN="another cluster's")
    assert cluster.head.run("ss", "-Hltn", "sport = 8265").split()[3::5] == ["127.0.0.1:8265"]


def check_search_survives_node_failure(cluster):
    cluster.run_cli("submit", "spaces/demo.yaml", "--trials", TRIAL_COUNT)
    logs_future = follow_until_both_have_trials(cluster, after=0)
    cluster.worker.power_off()
    assert len(read_remote_trials(cluster)) < TRIAL_COUNT
    assert logs_future.result() == cluster.run_cli("logs", "demo")
    assert get_list_row(cluster) == ["demo", "finished", str(TRIAL_COUNT)]
    assert {trial.state for trial in read_remote_trials(cluster)} <= {"complete", "stopped", "diverged"}


def check_fetch_and_predict(cluster):
    cluster.run_cli("fetch", "demo")
    directory = cluster.client.home / "results/demo"
    assert Run(directory).is_finished
    assert (directory / "trials.csv").read_bytes() == (
        get_remote_directory(cluster) / "trials.csv"
    ).read_bytes()
    cluster.client.run("paretune", "predict", "results/demo", "the table.csv", "--out", "predicted.csv")
    actual, predicted = (
        pd.read_csv(cluster.client.home / name) for name in ("the table.csv", "predicted.csv")
    )
    assert actual["sum"].corr(predicted["sum"]) > 0.9


def check_resume_and_stop(cluster):
    shutil.rmtree(get_remote_directory(cluster))  # as on a new cloud head, only the storage has the run
    cluster.run_cli("submit", "spaces/demo.yaml", "--trials", 100_000)
    assert "is running" in cluster.run_cli("submit", "spaces/demo.yaml", status=2)
    follow_until_both_have_trials(cluster, after=TRIAL_COUNT)
    check_searches_share_the_cluster(cluster)
    cluster.run_cli("fetch", "demo")
    fetched = Run(cluster.client.home / "results/demo")
    assert len(pd.read_csv(fetched.directory / "trials.csv")) == len(fetched.records) > TRIAL_COUNT
    assert all((fetched.directory / f"weights/{trial.number}.npz").exists() for trial in fetched.top_trials)
    cluster.run_cli("stop", "demo")
    stopped = Run(get_remote_directory(cluster))
    assert get_list_row(cluster) == ["demo", "stopped", str(len(stopped.records))]
    assert stopped.saved_front.trial_count == TRIAL_COUNT  # an interrupted search keeps the finished front
    assert "is now 0.5" in cluster.run_cli("submit", "spaces/demo.yaml", "--wait", "--test", 0.5, status=2)


def check_searches_share_the_cluster(cluster):
    """The running search holds both CPUs, so the second one finishes only if it gets one of them."""
    write_tree(cluster.client.home / "results/second", {"notes.txt": b"mine"})
    options = ["--name", "second", "--wait", "--trials", 4, "--warm-start", "results/demo"]
    output = cluster.run_cli("submit", "spaces/demo.yaml", *options)
    assert "Fetched second to results/second-2." in output
    second = Run(cluster.client.home / "results/second-2")
    assert second.is_finished and second.info.source.name == "demo"
    follow_until_both_have_trials(cluster, after=len(read_remote_trials(cluster)))


def check_script_search(cluster):
    cluster.run_cli("submit", "spaces/script.yaml", "--trials", 100_000)
    follow_until_both_have_trials(cluster, after=0, name="script")
    cluster.run_cli("stop", "script")
    cluster.run_cli("fetch", "script")
    trials = [t for t in Run(cluster.client.home / "results/script").records if t.state == "complete"]
    assert {(trial.node, trial.validation["val_loss"] > 1) for trial in trials} == {
        (cluster.head.address, True),
        (cluster.worker.address, False),
    }
    # The best model was trained on the worker, and reached the head through Ray.
    cluster.client.run("paretune", "export", "results/script", "--out", "model")
    best_loss = min(trial.validation["val_loss"] for trial in trials)
    assert read_card(cluster.client.home / "model/card.json").validation == {"val_loss": best_loss}


def follow_until_both_have_trials(cluster, after, name="demo"):
    logs_future = ThreadPoolExecutor().submit(cluster.run_cli, "logs", name, "--follow")

    def has_trials_on_both():
        assert not logs_future.done(), logs_future.result()
        nodes = {trial.node for trial in read_remote_trials(cluster, name)[after:]}
        return nodes == {cluster.head.address, cluster.worker.address}

    wait_until(has_trials_on_both, "trials on both hosts")
    return logs_future


def get_list_row(cluster):
    return cluster.run_cli("list").splitlines()[1].split()


def get_remote_directory(cluster, name="demo"):
    return cluster.head.home / "paretune/results" / name


def read_remote_trials(cluster, name="demo"):
    path = get_remote_directory(cluster, name) / "study.db"
    return read_trials(path) if path.exists() else []
