"""Whole searches, side by side with Tune and Keras, on the same rows. Prints one JSON line for each.

python benchmarks/speed.py [energy random adult scm20d lstm custom] [--gpus 1]
"""

import argparse
import json
import pickle
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from processes import measure, print_figures, run_search
from tables import get_speed_space, make_space

from paretune.config.loading import to_document
from paretune.data.dataset import Split
from paretune.features.fold_data import FoldData
from paretune.storage.directory import load_dataset
from paretune.storage.run import Run

HERE = Path(__file__).parent
CUSTOM_MODEL = HERE.parent.resolve() / "spaces/own_model.py"
STOCK_TRIALS = 6
LSTM = {"text_encoder": "lstm", "vocabulary": 10_000, "embedding_width": 64, "lstm_width": 128}
CUSTOM = {"width": [32, 64, 128], "blocks": {"min": 1, "max": 3}, "dropout": 0.1}
# The table, the trials, and what differs from the space of the energy search.
CASES = {
    "energy": ("energy", 300, {}),
    "random": ("energy", 300, {}),
    "adult": ("adult", 24, {"batch_size": 256, "epochs": 10}),
    "scm20d": ("scm20d", 20, {"batch_size": 128, "epochs": 10}),
    "lstm": ("jira", 4, LSTM | {"epochs": 3, "trunk_depth": 0, "branch_depth": 0}),
    "custom": (
        "energy",
        30,
        CUSTOM | {"trunk_width": 1, "trunk_depth": 0, "branch_width": 1, "branch_depth": 0},
    ),
}


def make_case_space(case, gpus):
    table, trials, changes = CASES[case]
    space = make_space(table, trials=trials, early_stopping=False, finals=False, gpus=gpus)
    space["data"]["validation"] = 0.2
    space["search"] |= {"sampler": "random"} if case == "random" else {}
    if table == "energy":
        space["heads"] = {name: {"loss": "mse"} for name in space["heads"]}
    space |= {"model": f"{CUSTOM_MODEL}:build"} if case == "custom" else {}
    return space | {"space": get_speed_space() | changes}


def make_baseline_job(run, case, gpus):
    """In the energy case the baseline runs its own TPE. Elsewhere it trains the networks that paretune did."""
    dataset, trial_configs = load_dataset(run), [trial.trial_config for trial in run.records]
    prepared = FoldData(dataset, run.config, Split("search"), trial_configs[0])
    features = prepared.preprocessor.transform(dataset.inputs, len(dataset.weights))
    heads = list(zip(dataset.heads, prepared.scalings, strict=True))
    targets = [
        head.encode_targets(dataset.targets[head.name], scaling).astype("f") for head, scaling in heads
    ]
    parts = {
        "training": prepared.training_rows,
        "validation": prepared.validation_rows,
        "test": dataset.test_rows,
    }
    # A long category is a bag of one token to paretune. The baseline's tables have none.
    assert not any(name.startswith("weights") for name in features)
    features = {name.replace("/", "").replace("dense", "columns"): v for name, v in features.items()}
    networks = [
        {
            "trunk": [layer.width for layer in config.trunk],
            "branches": [[layer.width for layer in branch] for branch in config.branches],
            "loss_weights": list(config.loss_weights),
            "learning_rate": config.learning_rate,
            "custom": config.build_arguments,
        }
        for config in trial_configs
    ]
    tokens = prepared.preprocessor.shapes.tokens
    return {
        part: ({name: values[rows] for name, values in features.items()}, [y[rows] for y in targets])
        for part, rows in parts.items()
    } | {
        "heads": {
            h.name: SimpleNamespace(kind=h.column.kind, units=h.units, scale=s.scale) for h, s in heads
        },
        "vocabularies": {f"ids{index}": shape.vocabulary_size for index, shape in enumerate(tokens)},
        "space": to_document(run.config)["space"],
        "networks": None if case == "energy" else networks,
        "model": str(CUSTOM_MODEL) if case == "custom" else None,
        "gpus": gpus,
    }


def compare_searches(case, directory, gpus):
    paretune_usage = run_search(make_case_space(case, gpus), directory / "run")
    run = Run(directory / "run")
    keys = {objective.name: objective.key for objective in run.info.objectives[:3]}
    scores = {name: (run.cards[0].validation[key], run.cards[0].test[key]) for name, key in keys.items()}
    print_figures(
        case=case, tool="paretune", trials=len(run.records), **paretune_usage, validation_and_test=scores
    )
    (directory / "job").write_bytes(pickle.dumps(make_baseline_job(run, case, gpus)))
    modes = {"tuned": len(run.records)} | ({"stock": STOCK_TRIALS} if case == "energy" else {})
    for mode, trials in modes.items():
        baseline_usage = measure(
            [sys.executable, HERE / "tune_keras.py", directory / "job", mode, trials, directory / "scores"]
        )
        table = pd.DataFrame(json.loads((directory / "scores").read_text()))
        best = table.loc[np.log(table.filter(like="validation:")).sum(axis=1).idxmin()]
        scores = {name: (best[f"validation:{name}"], best[f"test:{name}"]) for name in keys}
        ratio = baseline_usage["seconds"] / trials / (paretune_usage["seconds"] / len(run.records))
        print_figures(
            case=case,
            tool=mode,
            trials=trials,
            **baseline_usage,
            validation_and_test=scores,
            ratio=round(ratio, 2),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--gpus", type=int, default=0, help="both sides train on this many GPUs")
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory() as directory:
            compare_searches(name, Path(directory), options.gpus)
