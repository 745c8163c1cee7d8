"""What each technique earns: the test hypervolume of the exported models, at equal time.

python benchmarks/ablations.py [TABLE ...] [--seeds 0 1 2] [--time 60]

Errors are relative to the dummy predictor's. The volume is that of their logarithms, up to twice that error,
as its root by the number of heads: a gain of 0.01 is about 1% less error on every head.
"""

import argparse
import tempfile
from pathlib import Path

import moocore
import numpy as np
import pandas as pd
from processes import print_figures, run_search
from tables import make_space

from paretune.storage.run import Run

VARIANTS = {
    "defaults": {},
    "no early stopping": {"early_stopping": False},
    "random sampler": {"sampler": "random"},
    "no re-evaluation": {"finals": False},
}


def compute_volume(run):
    keys = [objective.key for objective in run.info.objectives]
    errors = np.log(
        [[card.test[key] / run.saved_front.dummy.test[key] for key in keys] for card in run.cards]
    )
    return moocore.hypervolume(errors, ref=[np.log(2)] * len(keys)) ** (1 / len(keys))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["energy", "ames", "adult"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--time", type=float, default=60)
    options = parser.parse_args()
    rows = []
    for seed in options.seeds:
        for name in options.tables:
            rows.append({})
            for variant, changes in VARIANTS.items():
                with tempfile.TemporaryDirectory() as directory:
                    run_search(
                        make_space(name, seed, time=options.time, **changes), out := Path(directory, "run")
                    )
                    rows[-1][variant] = round(compute_volume(Run(out)), 4)
            print_figures(table=name, seed=seed, **rows[-1])
    gains = pd.DataFrame(rows).pipe(lambda volumes: volumes.sub(volumes.pop("defaults"), axis=0))
    print_figures(
        against_defaults=gains.mean().round(4).to_dict(), standard_errors=gains.sem().round(4).to_dict()
    )
