"""A client, a head and a worker, and the project's cluster.yaml filled in for them."""

import os
import shutil
import sys
from pathlib import Path

import yaml
from cluster.hosts import CHECKOUT, HOME, Host

WHEELS = CHECKOUT / ".wheels"
# Another patch release of the same Python, for the worker.
WORKER_PYTHON = os.environ.get("PARETUNE_TEST_WORKER_PYTHON")


class ClusterFixture:
    def __init__(self, client: Host, head: Host, worker: Host) -> None:
        assert any(WHEELS.glob("*.whl")), f"The nodes install from {WHEELS}. Run: make .wheels"
        self.client, self.head, self.worker = client, head, worker
        _prepare_node(head, sys.executable)
        _prepare_node(worker, WORKER_PYTHON or sys.executable)
        self._copy_checkout()

    def run_ray(self, command: str) -> str:
        return self.client.run("ray", command, "--yes", "cluster.yaml")

    def run_cli(self, command: str, *arguments: object, status: int = 0, **variables: str) -> str:
        return self.client.run(
            "paretune", "cluster", command, "cluster.yaml", *arguments, status=status, **variables
        )

    def _copy_checkout(self) -> None:
        text = (CHECKOUT / "cluster.yaml").read_text()
        placeholders = {"HEAD_IP": self.head.address, "WORKER_IP": self.worker.address, "LOGIN": "root"}
        for placeholder, value in placeholders.items():
            text = text.replace(f"YOUR_{placeholder}", value)
        # The hosts share this machine's cores.
        config = yaml.safe_load(text.replace("ray start ", "ray start --num-cpus=1 --num-gpus=0 "))
        config["provider"]["paretune_storage"] = f"file://{HOME}/storage"
        (self.client.home / "cluster.yaml").write_text(yaml.safe_dump(config))
        for name in config["file_mounts"].values():
            copy = shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy
            copy(CHECKOUT / name, self.client.home / name)


def _prepare_node(node: Host, python: str) -> None:
    """Give a bare home what it would otherwise download: an interpreter, and a source of packages."""
    files = {
        ".config/pip/pip.conf": f"[global]\nno-index = true\nfind-links = {WHEELS}\n",
        ".config/uv/uv.toml": f"offline = true\nno-index = true\nfind-links = ['{WHEELS}']\n",
    }
    link = node.home / f".local/bin/python{(CHECKOUT / '.python-version').read_text().strip()}"
    link.parent.mkdir(parents=True)
    link.symlink_to(Path(python).resolve())
    for name, text in files.items():
        (node.home / name).parent.mkdir(parents=True)
        (node.home / name).write_text(text)
