"""The main job, as a user types it."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from running import COMMAND, cli

from paretune.data.examples import make_example_table


@pytest.fixture(scope="module")
def finished_search(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cli")
    make_example_table("mixed")[:400].rename_axis("id").to_csv(directory / "sensors.csv")
    targets = ["--target", "faulty", "--target", "amount"]
    return directory, cli("run", "sensors.csv", *targets, "--trials", 3, "--time", "40s", cwd=directory)


def test_run_prints_plain_lines_and_no_library_output(finished_search):
    _, process = finished_search
    assert process.stderr == ""
    assert "\x1b" not in process.stdout
    for expected in (
        "Left out id",
        "faulty (binary, log_loss)",
        "recommended",
        "results/sensors/report.html",
    ):
        assert expected in process.stdout


def test_run_directory(finished_search):
    run = finished_search[0] / "results/sensors"
    trials, front = pd.read_csv(run / "trials.csv"), pd.read_csv(run / "front.csv")
    assert {"trial", "state", "epochs", "seconds", "parameters", "hp/trunk_width", "val/amount/mae"} < set(
        trials
    )
    assert (set(trials.node), set(trials.device)) == ({"127.0.0.1"}, {"cpu"})
    assert front.recommended.sum() == 1
    assert all((run / model).with_name("card.json").exists() for model in front.model)
    assert {path.suffix for path in run.rglob("*.*")} <= {
        *(
            ".yaml",
            ".json",
            ".csv",
            ".db",
            ".keras",
            ".npz",
            ".parquet",
            ".html",
            ".xlsx",
            ".log",
            ".lock",
            "",
        )
    }


def test_moved_directory_serves_every_command(finished_search, tmp_path):
    directory, _ = finished_search
    subprocess.run(["cp", "-r", directory / "results/sensors", tmp_path / "moved"], check=True)
    status = json.loads(cli("status", "moved", "--json", cwd=tmp_path).stdout)
    assert (status["state"], status["trials"]) == (
        "finished",
        len(pd.read_csv(tmp_path / "moved/trials.csv")),
    )
    assert cli("report", "moved", cwd=tmp_path).stdout == "moved/report.html\n"
    cli("export", "moved", "--prefer", "amount", "--out", "model", cwd=tmp_path)
    notes = cli(
        "predict", "model", directory / "sensors.csv", "--out", "out.csv", cwd=tmp_path
    ).stderr.splitlines()
    assert all(line.startswith("Note: ") for line in notes)
    predicted, actual = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(directory / "sensors.csv")
    assert predicted.id.tolist() == actual.id.tolist()
    assert set(predicted.faulty) <= {"yes", "no"}
    assert predicted.amount.corr(actual.amount) > 0.5


def test_wrong_space_file_is_one_line_and_status_2(tmp_path):
    (tmp_path / "space.yaml").write_text("{data: table.csv, heads: [y], space: {trunk_widht: 3}}")
    (line,) = cli("run", "space.yaml", status=2, cwd=tmp_path).stderr.splitlines()
    assert "trunk_widht" in line
    assert "Did you mean 'trunk_width'?" in line
    assert not (tmp_path / "results").exists()


def test_terminal_shows_progress_and_the_driver_loads_no_tensorflow(tmp_path):
    controller, terminal = pty.openpty()
    space = Path(__file__).parents[2] / "spaces/line.yaml"
    command = [
        sys.executable,
        "-X",
        "importtime",
        *COMMAND[1:],
        "run",
        space,
        "--trials",
        "8",
        "--workers",
        "1",
    ]
    with (tmp_path / "imports").open("w") as imports:
        process = subprocess.Popen(
            command, stdout=terminal, stderr=imports, cwd=tmp_path, env=os.environ | {"TERM": "xterm"}
        )
    os.close(terminal)
    screen = b""
    with pytest.raises(OSError, match="Input/output"):  # how a terminal says that it was closed
        while chunk := os.read(controller, 65536):
            screen += chunk
    assert process.wait() == 0
    assert all(
        part in screen.decode() for part in ("searching", "/8 trials", "━", "val y/mae", "recommended")
    )
    imported = {line.rpartition("|")[2].strip() for line in (tmp_path / "imports").read_text().splitlines()}
    assert "optuna" in imported
    assert not imported & {"tensorflow", "keras"}
