"""The short commands, on a finished run and its table. Prints the median seconds of each.

python benchmarks/commands.py RUN TABLE
"""

import statistics
import sys
import tempfile
from pathlib import Path

from processes import PARETUNE, measure, print_figures

from paretune.storage.run import Run

if __name__ == "__main__":
    run, table = sys.argv[1:]
    targets = [word for head in Run(run).info.heads for word in ("--target", head.name)]
    with tempfile.TemporaryDirectory() as directory:
        (invalid_path := Path(directory, "invalid.yaml")).write_text(
            "{data: a.csv, heads: [y], space: {trunk_widht: 3}}"
        )
        commands = {
            "help": ["--help"],
            "error": ["run", invalid_path],
            "status": ["status", run],
            "init": ["init", table, *targets],
            "report": ["report", run],
            "export": ["export", run, "--out", Path(directory, "model")],
            "predict": ["predict", run, table, "--out", Path(directory, "predictions.csv")],
        }
        for name, words in commands.items():
            times = [measure([*PARETUNE, *words], status=2 * (name == "error"))["seconds"] for _ in range(3)]
            print_figures(command=name, seconds=statistics.median(times))
