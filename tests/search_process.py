"""A search as a process that can be killed and resumed."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time

import pandas as pd
import psutil

from paretune.storage.run import Run

TRIAL_COUNT = 40
SPACE = {
    "data": {"example": "buildings", "validation": 0.2},
    "heads": ["heating_load", "cooling_load"],
    "space": {
        "epochs": 60,
        "trunk_width": [32, 64],
        "trunk_depth": 2,
        "branch_depth": 0,
        "activation": "relu",
    },
    "search": {"trials": TRIAL_COUNT},
}


class SearchProcess:
    """A search in `directory`, started through the command line."""

    def __init__(self, directory):
        self.directory, self.run_directory = directory, directory / "run"
        (directory / "space.yaml").write_text(json.dumps(SPACE))
        self._scratch = tempfile.TemporaryDirectory(dir="/tmp")
        self._previous_records = []

    def start(self, *options):
        return subprocess.Popen(
            [sys.executable, "-m", "paretune", "run", "space.yaml", "--out", "run", *options],
            cwd=self.directory,
            env=os.environ | {"TMPDIR": self._scratch.name, "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def kill(self, stage, delay, number):
        """Returns the exit status, and the seconds from the signal to the exit."""
        process = self.start()
        if stage != "launch":
            next((line for line in process.stdout if line.startswith(stage)), None)
        time.sleep(delay)
        signal_time = time.monotonic()
        # A terminal sends Ctrl-C to the whole process group.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        process.communicate()
        seconds = time.monotonic() - signal_time
        self.check_records_and_leaks()
        return process.returncode, seconds

    def finish(self):
        process = self.start()
        output, _ = process.communicate()
        assert process.returncode == 0, output
        self.check_records_and_leaks()
        run = Run(self.run_directory)
        assert run.is_finished and run.saved_front.is_reevaluated
        assert sorted(trial.number for trial in run.records) == list(range(TRIAL_COUNT))
        assert len({trial.trial_config.identity for trial in run.records}) == TRIAL_COUNT
        assert list(pd.read_csv(self.run_directory / "trials.csv").trial) == list(range(TRIAL_COUNT))
        assert not list(self.run_directory.rglob("*.partial"))
        assert (self.run_directory / "report.html").exists()

        import keras

        for path in pd.read_csv(self.run_directory / "front.csv").model:
            assert set(keras.saving.load_model(self.run_directory / path).output) == set(SPACE["heads"])

    def check_records_and_leaks(self):
        records = Run(self.run_directory).records if (self.run_directory / "run.json").exists() else []
        assert records[: len(self._previous_records)] == self._previous_records
        self._previous_records = records
        deadline = time.monotonic() + 120  # only turns a leak into a failure
        while leaks := self.find_processes() + os.listdir(self._scratch.name):  # noqa: PTH208
            assert time.monotonic() < deadline, leaks
            time.sleep(0.2)

    def find_processes(self):
        """A Ray worker overwrites its environment with its title, but keeps the driver's working directory."""
        return [
            process
            for process in psutil.process_iter(["cwd", "name"])
            if process.info["cwd"] == str(self.directory) and process.pid != os.getpid()
        ]
