"""cluster.sbatch under a real Slurm, and the commands of cluster.kuberay.yaml without Kubernetes."""

import json
import os
import shutil

import pytest
import yaml
from cluster.hosts import CHECKOUT, HOME, HOST_MARKS, boot_hosts, require_tools, wait_until
from cluster.s3_server import BUCKET, make_environment

from paretune.storage.run import Run

pytestmark = HOST_MARKS

SPACE = """
data: {example: buildings, validation: 0.2}
heads: [heating_load, cooling_load]
space: {epochs: 5, trunk_width: [8, 16]}
search: {finals: false, front_size: 1}
"""
SLURM_CONFIG = f"""
ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/tmp
SlurmdSpoolDir=/tmp
SlurmctldLogFile={HOME}/slurmctld.log
SlurmdLogFile={HOME}/slurmd.log
ProctrackType=proctrack/pgid
MpiDefault=none
SlurmdParameters=config_overrides
NodeName=head,worker CPUs=1 RealMemory=4096
PartitionName=all Nodes=ALL Default=YES
"""
SLURM_ENVIRONMENT = {"SLURM_CONF": f"{HOME}/slurm.conf"}


@pytest.fixture
def hosts(tmp_path):
    with boot_hosts(tmp_path, "head", "worker") as hosts:
        (hosts[0].home / "space.yaml").write_text(SPACE)
        yield hosts


def start_slurm(hosts):
    require_tools("munged", "slurmctld", "slurmd", "sbatch")
    key = os.urandom(64)
    for host in hosts:
        (host.home / "slurm.conf").write_text(SLURM_CONFIG)
        (host.home / "munge.key").write_bytes(key)
        host.run("mkdir", "/run/munge")
        files = [f"--{kind}-file={HOME}/munge.{kind}" for kind in ("key", "log", "pid", "seed")]
        host.run("munged", "--force", *files)
    hosts[0].run("slurmctld", **SLURM_ENVIRONMENT)
    for host in hosts:
        host.run("slurmd", **SLURM_ENVIRONMENT)


def test_sbatch_file_uses_both_nodes_and_exports_when_signalled(hosts):
    head, directory = hosts[0], hosts[0].home / "results/space"
    start_slurm(hosts)
    shutil.copy(CHECKOUT / "cluster.sbatch", head.home)
    options = ["--cpus-per-task=1", "--mem=4G", "--output=job.log"]
    head.run("sbatch", *options, "cluster.sbatch", "space.yaml", "--trials", 100_000, **SLURM_ENVIRONMENT)

    def is_job_active():
        return bool(head.run("squeue", "--noheader", **SLURM_ENVIRONMENT))

    def has_trials_on_both():
        assert is_job_active(), (head.home / "job.log").read_text()
        trials = Run(directory).records if (directory / "study.db").exists() else []
        return {trial.node for trial in trials} == {host.address for host in hosts}

    wait_until(has_trials_on_both, "trials on both nodes")
    head.run("scancel", "--batch", "--signal=TERM", 1, **SLURM_ENVIRONMENT)  # as before the time limit
    wait_until(lambda: not is_job_active(), "the job to end")
    assert Run(directory).get_model_path(Run(directory).saved_front.recommended).exists()
    for host in hosts:
        wait_until(lambda host=host: "raylet" not in host.run("ps", "-eo", "comm"), "Ray to end")


def test_rayjob_entrypoint_waits_for_a_worker_and_uploads(hosts):
    head, worker = hosts
    job = yaml.safe_load((CHECKOUT / "cluster.kuberay.yaml").read_text().replace("YOUR_BUCKET", BUCKET))[
        "spec"
    ]
    group = job["rayClusterSpec"]["headGroupSpec"]
    assert f"ray=={job['rayClusterSpec']['rayVersion']}\n" in (CHECKOUT / "constraints.txt").read_text()
    variables = {entry["name"]: entry["value"] for entry in group["template"]["spec"]["containers"][0]["env"]}
    variables |= make_environment("http://127.0.0.1:5000") | {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "test",
    }
    head.start("moto_server --host 127.0.0.1 --port 5000", "s3.log")
    parameters = [f"--{name}={value}" for name, value in group["rayStartParams"].items()]
    head.run("ray", "start", "--head", "--include-dashboard=false", "--num-gpus=0", *parameters, **variables)
    wait_until(lambda: head.run("ss", "-Hltn", "sport = 5000"), "the S3 server")
    head.run(
        "python", "-c", f"import boto3; boto3.client('s3').create_bucket(Bucket={BUCKET!r})", **variables
    )

    command = job["entrypoint"].replace("/etc/paretune", HOME) + " --workers 1 --trials 3"
    log = head.start(f"{command}; echo exit status $?", "job.log", **variables)

    def has_pending_request():
        assert "exit status" not in log.read_text()
        return "'CPU': 1.0} * 1" in head.run("ray", "status", **variables)

    wait_until(has_pending_request, "the autoscaler to see the request")
    worker.run("ray", "start", f"--address={head.address}:6379", "--num-cpus=1", "--num-gpus=0", **variables)
    wait_until(lambda: "exit status" in log.read_text(), "the search to end")
    assert "waiting for CPUs to join (0/1)" in log.read_text()
    assert log.read_text().endswith("exit status 0\n")
    summary = json.loads(head.run("paretune", "status", job["entrypoint"].split()[-1], "--json", **variables))
    assert (summary["state"], summary["trials"]) == ("finished", 3)
