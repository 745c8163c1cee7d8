"""`--time` on generated tables that are long or wide, or have many classes or heads. Prints one JSON line for each.

python benchmarks/time_limit.py [CASE ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from processes import print_figures, run_search

from paretune.storage.run import Run

NOISE = 0.1  # the standard deviation in every regression target, whose lowest possible MAE is 0.08


def make_inputs(rng, row_count, column_count):
    return pd.DataFrame(rng.normal(size=(row_count, column_count)).astype("f").round(4)).add_prefix("x")


def make_regression_table(rng, row_count, column_count=20):
    table = make_inputs(rng, row_count, column_count)
    x, noise = table.to_numpy(), rng.normal(0, NOISE, (2, row_count))
    hidden = np.tanh(x[:, :10] @ rng.normal(0, 0.5, (10, 12)))
    targets = {
        "y0": hidden @ rng.normal(0, 0.5, 12) + noise[0],
        "y1": np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + noise[1],
    }
    return table, targets


def make_genotype_table(rng, row_count, column_count):
    counts = rng.integers(3, size=(row_count, column_count))
    table = pd.DataFrame(np.array(["AA", "AG", "GG"])[counts]).add_prefix("x")
    return table, {"y": counts[:, :10] @ rng.normal(0, 0.5, 10) + rng.normal(0, NOISE, row_count)}


def make_class_table(rng, row_count, class_count):
    table, classes = make_inputs(rng, row_count, 20), rng.integers(class_count, size=row_count)
    table += rng.normal(0, 1.5, (class_count, 20)).astype("f")[classes]
    return table, {"y": [f"class {index}" for index in classes]}


def make_linear_table(rng, row_count, head_count):
    table = make_inputs(rng, row_count, 20)
    values = table.to_numpy() @ rng.normal(size=(20, head_count)) + rng.normal(
        0, NOISE, (row_count, head_count)
    )
    return table, {f"y{index}": column for index, column in enumerate(values.T)}


LARGE_NETWORK = {"trunk_width": 1024, "trunk_depth": 3, "batch_size": 32}
# The generator, its arguments, the keys under `search`, and the space.
CASES = {
    "classes": (make_class_table, (400_000, 1500), {"time": 60}, {}),
    "columns-10000": (make_regression_table, (1000, 10_000), {"time": 30}, {}),
    "columns-15000": (make_regression_table, (1000, 15_000), {"time": 30}, {}),
    "categories-3000": (make_genotype_table, (1000, 3000), {"time": 30}, {}),
    "long-epoch": (make_regression_table, (200_000,), {"time": 30}, LARGE_NETWORK),
    "rows-200000": (make_regression_table, (200_000,), {"time": 60, "workers": 1}, {}),
    "rows-2000000": (make_regression_table, (2_000_000,), {"time": 60, "workers": 1}, {}),
    "heads": (make_linear_table, (20_000, 150), {"time": 45, "workers": 1}, {}),
}


def write_case(case, directory):
    """Returns the case's space."""
    make_table, arguments, search, space = CASES[case]
    table, targets = make_table(np.random.default_rng(0), *arguments)
    pd.concat([table, pd.DataFrame(targets)], axis=1).to_parquet(path := directory / f"{case}.parquet")
    return {"data": {"path": str(path)}, "heads": list(targets), "search": search, "space": space}


def summarize_run(run):
    card = run.saved_front.recommended
    errors = [card.test[objective.key] for objective in run.info.objectives]
    return {
        "trials": len(run.records),
        "test_error": round(np.exp(np.log(errors).mean()), 4),
        "trained_on": card.trained_on,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    for name in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as directory:
            case_space, out = write_case(name, Path(directory)), Path(directory, "run")
            usage = run_search(case_space, out)
            print_figures(case=name, time=case_space["search"]["time"], **usage, **summarize_run(Run(out)))
