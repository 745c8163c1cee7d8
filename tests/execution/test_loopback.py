"""A local run, traced in a network namespace that has an address and a default route, but no way out."""

import re
import shutil
import subprocess

import pytest
from running import COMMAND

NETWORK = """
ip link set lo up
ip link add outer type veth peer name nowhere
ip address add 192.0.2.2/24 dev outer
ip link set outer up && ip link set nowhere up
ip route add default via 192.0.2.1
exec "$@"
"""
NAMESPACE = ["unshare", "--net", "--map-root-user", "sh", "-ec", NETWORK, "namespace"]


def can_trace():
    has_tools = all(map(shutil.which, ("unshare", "strace", "ip")))
    return has_tools and subprocess.run([*NAMESPACE, "true"], capture_output=True).returncode == 0


@pytest.mark.skipif(not can_trace(), reason="needs strace, iproute2 and network namespaces")
def test_local_run_stays_on_loopback(tmp_path, monkeypatch):
    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "line.yaml").write_text("{data: {example: line}, heads: [y], search: {finals: false}}")
    strace = ["strace", "-fqq", "--seccomp-bpf", "-e", "trace=connect,bind,listen,sendto", "-o", trace]
    run = [*COMMAND, "run", "line.yaml", "--trials", "2", "--workers", "1"]
    process = subprocess.run([*NAMESPACE, *strace, *run], cwd=tmp_path, capture_output=True, text=True)

    assert (process.returncode, process.stderr) == (0, "")
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace.read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not (home / ".ray").exists()
