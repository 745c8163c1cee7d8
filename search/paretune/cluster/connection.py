"""One ssh connection to the head, which carries commands, rsync and the tunnel to Ray's dashboard."""

import inspect
import json
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paretune.cluster import on_head
from paretune.cluster.config import Cluster
from paretune.errors import RunError

_DASHBOARD_ADDRESS = "127.0.0.1:8265"
_READY_MARKER = "paretune-is-connected"
# The Python that the cluster files install. With other setup commands, it is the login's default.
_PYTHON = 'env PATH="$HOME/.paretune/venv/bin:$PATH" python3'


@dataclass(frozen=True)
class Connection:
    """Paths on the head are relative to the login's home, and need no quoting."""

    cluster: Cluster
    ssh: list[str]
    dashboard_url: str

    def call(self, function: str, *arguments: str) -> Any:
        """Run a function of `on_head` there, whether or not Ray is up."""
        command = f"{_PYTHON} -I - {shlex.join([function, *arguments])}"
        output = self._run([*self.ssh, "--", self.cluster.head, command], inspect.getsource(on_head))
        return json.loads(output.splitlines()[-1])  # a login may print lines of its own

    def upload(self, directory: Path, destination: str) -> None:
        """Make `destination` a copy of `directory`, with files in place of its links."""
        self._rsync("--copy-links", "--checksum", "--delete", f"{directory}/", f"{self._host}:{destination}/")

    def download_run(self, name: str, directory: Path) -> None:
        snapshot = self.call("create_snapshot", name)
        try:
            self._rsync(f"{self._host}:{snapshot}/", f"{directory.absolute()}/")
        finally:
            self.call("delete_snapshot", snapshot)

    @property
    def _host(self) -> str:
        return f"[{self.cluster.head}]" if ":" in self.cluster.head else self.cluster.head

    def _rsync(self, *arguments: str) -> None:
        self._run(["rsync", "--recursive", "--times", "--compress", "-e", shlex.join(self.ssh), *arguments])

    def _run(self, command: list[str], stdin_text: str = "") -> str:
        result = subprocess.run(command, input=stdin_text, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise RunError(f"{command[0]} failed on {self.cluster.head}: {result.stderr.strip()}")
        return result.stdout


@contextmanager
def connect(cluster: Cluster) -> Iterator[Connection]:
    if missing := [tool for tool in ("ssh", "rsync") if not shutil.which(tool)]:
        raise RunError(f"Install {' and '.join(missing)} to reach a cluster.")
    with tempfile.TemporaryDirectory() as directory:
        ssh = [*_make_ssh_command(cluster), "-S", f"{directory}/ssh"]
        local_address = f"127.0.0.1:{_find_free_port()}"
        # `cat` exits at the end of its stdin, so the tunnel closes even if this process is killed.
        command = [
            *ssh,
            "-M",
            "-L",
            f"{local_address}:{_DASHBOARD_ADDRESS}",
            "--",
            cluster.head,
            f"echo {_READY_MARKER}; cat",
        ]
        errors = Path(directory, "errors")
        with (
            errors.open("wb") as log,
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as master,
        ):
            try:
                if not any(_READY_MARKER.encode() in line for line in master.stdout or ()):
                    reason = errors.read_text(errors="replace").strip()
                    raise RunError(f"Cannot log in to {cluster.head} as {cluster.user}: {reason}")
                yield Connection(cluster, ssh, f"http://{local_address}")
            finally:
                master.terminate()


def _make_ssh_command(cluster: Cluster) -> list[str]:
    options = {
        "User": cluster.user,
        "StrictHostKeyChecking": "accept-new",
        # A cloud reuses addresses for different machines.
        "UserKnownHostsFile": os.devnull if cluster.is_cloud else None,
        "IdentitiesOnly": "yes" if cluster.key else None,
        "ProxyCommand": cluster.proxy_command,
        "ControlPersist": "no",
        "ExitOnForwardFailure": "yes",
        "ConnectTimeout": "20",
        "ServerAliveInterval": "15",
        "LogLevel": "ERROR",
    }
    key = ["-i", str(cluster.key)] if cluster.key else []
    return ["ssh", "-T", *key, *(f"-o{name}={value}" for name, value in options.items() if value)]


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
