"""The coverage of `predict --interval` on test rows, and the scores of the scikit-learn reference models.

python benchmarks/intervals.py adult wine ames scm20d parkinsons --time 60s
"""

import argparse
import tempfile
from pathlib import Path

from tables import TABLES, make_space

import paretune

LEVELS = (0.8, 0.9, 0.95)


def print_results(table, card):
    for head in card.heads:
        key = f"{head.name}/{head.objective}"
        cells = [f"{table} {key} {card.test[key]:.4g}"]
        cells += [
            f"{name} {model.scores[key]:.4g}"
            for name, model in card.references.items()
            if key in model.scores
        ]
        coverage = card.intervals[head.name].test_coverage if head.name in card.intervals else {}
        cells += [
            f"{level:.0%} covers {coverage[level].fraction:.1%}" for level in LEVELS if level in coverage
        ]
        print(", ".join(cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--time")
    parser.add_argument("--trials", type=int)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="keeps the run directories")
    arguments = parser.parse_args()
    limits = {name: getattr(arguments, name) for name in ("time", "trials", "workers")}
    with tempfile.TemporaryDirectory() as temporary:
        for table in arguments.tables:
            directory = (arguments.out or Path(temporary)) / f"{table}-{arguments.seed}"
            run = paretune.run(make_space(table, arguments.seed), out=directory, quiet=True, **limits)
            print_results(table, run.saved_front.recommended)


if __name__ == "__main__":
    main()
