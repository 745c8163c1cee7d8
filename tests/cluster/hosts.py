"""Machines for a real `ray up`: Linux namespaces on a network with no external route.

Each has its own name, address, processes, home, /tmp and /dev/shm, and sees the rest of this file system.
"""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
HOME = "/run/home"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_PATH = f"{Path(sys.executable).parent}:{SYSTEM_PATH}"
_ENVIRONMENT = {
    "PATH": _PATH,
    "PYTHONPATH": str(CHECKOUT / "search"),
    "HOME": HOME,
    "LANG": "C.UTF-8",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_TOOLS = ("sshd", "ssh", "ssh-keygen", "rsync", "ip", "unshare", "nsenter", "ss", "uptime")
_ADDRESSES = {"client": "10.88.0.10", "head": "10.88.0.11", "worker": "10.88.0.12"}

HOST_MARKS = [
    pytest.mark.slow,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(
        os.environ.get("PARETUNE_TEST_CLUSTER") != "1",
        reason="test hosts take minutes and need root, sshd and rsync: set PARETUNE_TEST_CLUSTER=1",
    ),
]


def require_tools(*tools: str) -> None:
    assert os.geteuid() == 0, "PARETUNE_TEST_CLUSTER is set, but making namespaces needs root."
    missing = [tool for tool in tools if not shutil.which(tool, path=_PATH)]
    assert not missing, f"PARETUNE_TEST_CLUSTER is set, but these are not installed: {missing}"


@contextmanager
def boot_hosts(directory: Path, *names: str) -> Iterator[list[Host]]:
    """Yield a running host for each name. The first holds the network's bridge."""
    require_tools(*_TOOLS)
    key = make_key(directory / "key")
    hosts = [Host(directory / name, key) for name in names]
    try:
        for host in hosts:
            host.boot(None if host is hosts[0] else hosts[0])
        yield hosts
    finally:
        for host in reversed(hosts):
            host.power_off()


def wait_until(condition: Callable[[], object], description: str) -> None:
    """The timeout only turns a hang into a failure."""
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, f"Timed out waiting for {description}."
        time.sleep(0.2)


class Host:
    def __init__(self, directory: Path, key: Path) -> None:
        self.directory, self.name, self.address = directory, directory.name, _ADDRESSES[directory.name]
        self.home = directory / "home"
        self._process: subprocess.Popen[str] | None = None
        (self.home / ".ssh").mkdir(parents=True)
        shutil.copy(key.with_suffix(".pub"), self.home / ".ssh/authorized_keys")
        shutil.copy(key, self.home / ".ssh/paretune")
        (self.home / ".bashrc").write_text(f"export PATH={HOME}/.local/bin:{SYSTEM_PATH}\n")
        names = {"localhost": "127.0.0.1"} | _ADDRESSES
        (directory / "hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
        # Without this file, Ray asks the clouds' metadata addresses who hosts it.
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        accounts = Path("/etc/passwd").read_text().splitlines()
        others = [line for line in accounts if not line.startswith("root:")]
        (directory / "passwd").write_text("\n".join([f"root:*:0:0::{HOME}:/bin/bash", *others, ""]))
        make_key(directory / "host_key")

    def boot(self, switch: Host | None = None) -> None:
        """Start the host, joined to the bridge on `switch`, or else holding the bridge itself."""
        namespaces = ["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._process = subprocess.Popen(
            ["unshare", *namespaces, "bash", "-ec", self._make_boot_script()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=self.directory,
            env={"PATH": _PATH},
        )
        assert self._process.stdout.readline() == "booted\n"
        if switch:
            port = f"port{self._process.pid}"
            peer = ["peer", "name", "lan", "netns", str(self._process.pid)]
            add = ["ip", "link", "add", port, "master", "lan", "up", "type", "veth", *peer]
            subprocess.run(
                ["nsenter", f"--net={switch._get_namespace('net')}", *add], check=True, env={"PATH": _PATH}
            )
        else:
            self.run("ip", "link", "add", "lan", "type", "bridge", "forward_delay", "0")
        # The same MAC address after a reboot keeps the neighbours' ARP caches valid.
        self.run("ip", "link", "set", "lan", "address", f"02:00:00:00:00:{self.address.split('.')[-1]}", "up")
        self.run("ip", "address", "add", f"{self.address}/24", "dev", "lan")

    def power_off(self) -> None:
        """End the host's first process, upon which the kernel kills all its others."""
        if self._process:
            self._process.communicate()
            self._process = None

    def run(self, *command: object, status: int = 0, **variables: str) -> str:
        """Run a command in the home directory, check its exit status, and return its output.

        It gets the Python environment of the tests, which a login over ssh does not.
        """
        kinds = {"net": "net", "mount": "mnt", "uts": "uts", "pid": "pid_for_children"}
        enter = ["nsenter", *(f"--{option}={self._get_namespace(kind)}" for option, kind in kinds.items())]
        result = subprocess.run(
            [*enter, "env", "-C", HOME, *map(str, command)],
            env=_ENVIRONMENT | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        assert result.returncode == status, result.stdout
        return result.stdout

    def start(self, command: str, log_name: str, **variables: str) -> Path:
        """Start a shell command that continues in the background, and return the path of its output."""
        self.run("bash", "-c", f"({command}) >{log_name} 2>&1 &", **variables)
        return self.home / log_name

    def _get_namespace(self, kind: str) -> str:
        return f"/proc/{self._process.pid}/ns/{kind}"

    def _make_boot_script(self) -> str:
        # Python and the checkout must stay visible if they lie under /tmp.
        required_paths = sorted({CHECKOUT, Path(sys.prefix), Path(sys.base_prefix)})
        preserved_paths = [shlex.quote(str(path)) for path in required_paths if path.is_relative_to("/tmp")]
        return f"""
            mount -t tmpfs tmpfs /run
            mount -t tmpfs tmpfs /dev/shm
            mkdir -p {HOME} /run/sshd tmp
            cp host_key /run
            mount --bind home {HOME}
            mount --bind passwd /etc/passwd
            mount --bind hosts /etc/hosts
            hostname {self.name}
            for path in {" ".join(preserved_paths)}; do mkdir -p ".$path"; mount --bind "$path" ".$path"; done
            mount --rbind tmp /tmp
            ip link set lo up
            "$(command -v sshd)" -f /dev/null -h /run/host_key -o StrictModes=no -o PasswordAuthentication=no
            echo booted
            read -r || true  # until the test closes this input, or dies
        """


def make_key(path: Path) -> Path:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path
