"""The front's quality: small models against the ensemble, and the spread of the loss weights.

python benchmarks/front.py sizes [TABLE ...] [--seeds 0 1 2] [--time 120]
python benchmarks/front.py spread [--seeds 0 1 2]
"""

import argparse
import sys
import tempfile
from statistics import geometric_mean

import numpy as np
import pandas as pd
from processes import print_figures
from tables import TABLES, TESTS_DIRECTORY, make_space

import paretune
from paretune.pareto.front import compute_hypervolume
from paretune.pareto.objective import get_relative_errors
from paretune.selection.preference import choose_model

sys.path.insert(0, str(TESTS_DIRECTORY))
from running import run_in_process

SMALL_MODEL_SIZE = 50_000
GRID_SIZE = 50


def measure_sizes(name, seed, **budget):
    """Test errors as ratios to the ensemble's or, where a smaller model dominated it, to the best model's."""
    with tempfile.TemporaryDirectory() as directory:
        run = paretune.run(make_space(name, seed, **budget), out=directory, quiet=True)
        cards, objectives = run.cards, run.info.objectives

    def get_error(card):
        return geometric_mean(get_relative_errors(objectives, [card.test])[0].clip(1e-9))

    def choose_best(models):
        return choose_model(models, objectives, [], [], smallest_within=0)

    reference = next((card for card in cards if card.name == "ensemble"), None) or choose_best(cards)
    small = [card for card in cards if card.parameters < SMALL_MODEL_SIZE] or [reference]
    ratios = {
        "small_by_validation": get_error(choose_best(small)) / get_error(reference),
        "small_by_test": min(map(get_error, small)) / get_error(reference),
        "recommended": get_error(next(card for card in cards if card.recommended)) / get_error(reference),
    }
    models = {f"{c.name}{'*' * c.recommended}": [c.parameters, round(get_error(c), 4)] for c in cards}
    print_figures(
        table=name, seed=seed, **{key: round(value, 3) for key, value in ratios.items()}, models=models
    )
    return ratios


def make_conflicting_table(seed):
    """The heads are linear in directions 60 degrees apart, and a trunk of one unit holds one direction."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(1000, 4))
    targets = inputs[:, :2] @ [[1, 0.5], [0, 0.75**0.5]] + rng.normal(0, 0.1, (len(inputs), 2))
    return pd.DataFrame(inputs).add_prefix("x").assign(first=targets[:, 0], second=targets[:, 1])


def measure_spread(seed):
    """The hypervolume of two searches, as ratios to that of a grid of loss-weight ratios."""
    shape = {"trunk_width": 1, "trunk_depth": 1, "branch_depth": 0, "activation": "linear"}
    training_options = {
        "numeric_encoding": "standard",
        "dropout": 0,
        "weight_decay": 0,
        "learning_rate": 0.02,
        "epochs": 60,
    }
    weights = {"min": 0.01, "max": 100, "log": True, "points": GRID_SIZE}
    grid = {
        "heads": {"first": {"loss_weights": weights}, "second": {"loss_weights": 1}},
        "space": shape | training_options,
        "search": {"sampler": "grid", "trials": GRID_SIZE, "early_stopping": False},
    }
    search = {"heads": ["first", "second"], "search": {"trials": GRID_SIZE // 5}}
    spaces = {
        "grid": grid,
        "weights_searched": search | {"space": shape | training_options | {"loss_balance": "fixed"}},
        "all_searched": search | {"space": shape},
    }
    volumes = {}
    for name, space in spaces.items():
        with tempfile.TemporaryDirectory() as directory:
            run = run_in_process(space, directory, data=make_conflicting_table(seed), seed=seed, finals=False)
            scores = [trial.validation for trial in run.records if trial.state == "complete"]
            volumes[name] = compute_hypervolume(get_relative_errors(run.info.objectives, scores))
    print_figures(seed=seed, **{name: round(volume, 4) for name, volume in volumes.items()})
    return {name: volume / volumes["grid"] for name, volume in volumes.items() if name != "grid"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["sizes", "spread"])
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--time", type=float, default=120)
    options = parser.parse_args()
    seeds = options.seeds
    if options.case == "sizes":
        results = [measure_sizes(name, seed, time=options.time) for name in options.tables for seed in seeds]
    else:
        results = list(map(measure_spread, seeds))
    print_figures(**{key: round(geometric_mean([r[key] for r in results]), 3) for key in results[0]})
