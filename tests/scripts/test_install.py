"""scripts/install and `make demo`, with stubs for the programs that they call."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PYTHON_VERSION = (CHECKOUT / ".python-version").read_text().strip()


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(CHECKOUT / "scripts", tmp_path / "scripts")
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(CHECKOUT / name, tmp_path)
    write_program(tmp_path / "bin/uv", 'echo "$@" >> uv.log')
    write_program(tmp_path / "bin/nvidia-smi", "exit 6")
    write_program(tmp_path / ".venv/bin/python", f"echo Python {PYTHON_VERSION}.0")
    write_program(tmp_path / ".venv/bin/paretune", 'mkdir -p "$4" && echo demo >> "$4/run.json"')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    return tmp_path.resolve()


def run_make(target):
    """Return the arguments of each call to uv."""
    subprocess.run(["make", target], check=True, capture_output=True)
    return Path("uv.log").read_text().splitlines()


@pytest.mark.parametrize(("exit_status", "extras"), [(0, "[gpu]"), (6, "")])
def test_gpu_extra_is_installed_only_with_a_gpu(checkout, exit_status, extras):
    write_program(checkout / "bin/nvidia-smi", f"exit {exit_status}")
    (install,) = run_make("demo")
    assert install.endswith(f"--editable {checkout}{extras}")


def test_environment_of_another_python_is_recreated(checkout):
    write_program(checkout / ".venv/bin/python", "echo Python 3.11.2")
    create, _ = run_make("install")
    assert create.startswith("venv ")
    assert create.endswith(f"--python {PYTHON_VERSION} .venv")


def test_demo_never_modifies_an_existing_run(checkout):
    (checkout / "results/demo").mkdir(parents=True)
    (checkout / "results/demo/run.json").write_text("fetched\n")
    run_make("demo")
    run_make("demo")
    runs = {path.parent.name: path.read_text() for path in checkout.glob("results/*/run.json")}
    assert runs == {"demo": "fetched\n", "demo-2": "demo\n", "demo-3": "demo\n"}
