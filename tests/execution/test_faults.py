"""Real searches, with real Ray, that are killed or run out of disk space."""

import shutil
import signal
import subprocess

import pytest
from running import COMMAND, QUICK_SPACE, run_in_process
from search_process import SearchProcess
from simulation import SimulatedRunner, make_document

from paretune.storage.run import Run

LINE = {"data": {"example": "line"}, "heads": ["y"], "space": QUICK_SPACE, "search": {"finals": False}}


def test_search_survives_ctrl_c_and_kills(tmp_path):
    search = SearchProcess(tmp_path)
    status, _ = search.kill("searching", 0.3, signal.SIGINT)
    interrupted = Run(search.run_directory)
    assert status == 130
    assert interrupted.cards
    assert (search.run_directory / "report.html").exists()
    assert not interrupted.is_finished
    assert search.kill("searching", 0.7, signal.SIGKILL)[0] == -signal.SIGKILL
    assert search.kill("exporting", 0, signal.SIGKILL)[0] == -signal.SIGKILL
    search.finish()


def can_mount():
    return (
        shutil.which("unshare")
        and not subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode
    )


@pytest.mark.skipif(not can_mount(), reason="needs mount namespaces")
def test_full_disk_gives_a_clear_error_and_a_resumable_directory(tmp_path):
    (tmp_path / "line.yaml").write_text(str(LINE).replace("False", "false"))
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=260k tmpfs small; "$@"; status=$?; cp -r small/run copy; exit $status'
    run = [*COMMAND, "run", "line.yaml", "--out", "small/run", "--trials", "200", "--workers", "1"]
    process = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, "sh", *run], cwd=tmp_path, capture_output=True, text=True
    )

    assert process.returncode == 1
    assert process.stderr.startswith("Error: Cannot write small/run")
    assert len(process.stderr.splitlines()) == 1
    before = Run(tmp_path / "copy").records
    resumed = run_in_process(LINE, tmp_path / "copy", trials=len(before) + 2)
    assert before
    assert resumed.records[:-2] == before
    assert resumed.is_finished


def test_time_below_the_startup_cost_is_reported_before_a_worker_is_ready(tmp_path, capsys):
    def create_runner(context):
        assert "--time 1s is below the" in capsys.readouterr().out
        return SimulatedRunner(context)

    assert run_in_process(make_document(), tmp_path, create_runner, time=1, quiet=False).is_finished
