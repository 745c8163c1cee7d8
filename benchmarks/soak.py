"""A long search of short real trials: memory, disk, the gain from a second worker, and the report's size.

python benchmarks/soak.py [--trials 5000] [--workers 2]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from processes import PARETUNE, measure, print_figures, run_search
from tables import get_speed_space

from paretune.storage.run import Run


def get_megabytes(paths):
    return round(sum(path.stat().st_size for path in paths) / 2**20, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--sampler", default="random")
    options = parser.parse_args()
    settings = {
        "finals": False,
        "early_stopping": False,
        "sampler": options.sampler,
        "workers": options.workers,
    }
    space = {"data": {"example": "buildings", "validation": 0.2}, "heads": ["heating_load", "cooling_load"]}
    space |= {"space": get_speed_space() | {"epochs": options.epochs}, "search": settings}
    with tempfile.TemporaryDirectory() as directory:
        out, memory = Path(directory, "run"), []
        timing = run_search(space, out, "--trials", options.trials, on_memory=memory.append)
        ends = [trial.finished_at for trial in Run(out).records][options.trials // 2 :]
        print_figures(
            **vars(options),
            **timing,
            later_trials_a_second=round((len(ends) - 1) / (ends[-1] - ends[0]), 2),
            worker_mb_by_fifth=[int(part.max()) for part in np.array_split(memory, 5)],
            weights_mb=get_megabytes((out / "weights").iterdir()),
            study_mb=get_megabytes([out / "study.db"]),
            report_mb=get_megabytes([out / "report.html"]),
            report_seconds=measure([*PARETUNE, "report", out])["seconds"],
            status_seconds=measure([*PARETUNE, "status", out])["seconds"],
        )
