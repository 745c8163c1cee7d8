"""`paretune predict` against pandas and `model.predict`, each as a whole process. Prints JSON.

python benchmarks/predicting.py [--rows 1000000] [--no-baseline]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from processes import PARETUNE, measure

# Run as `python -c`, so that it imports nothing that it does not need.
BASELINE_SCRIPT = """
import json, pathlib, sys
import keras, numpy as np, pandas as pd, tensorflow as tf

directory, source, out = map(pathlib.Path, sys.argv[1:])
card = json.loads((directory / "card.json").read_bytes())
model, table = keras.saving.load_model(directory / "model.keras"), pd.read_csv(source)
inputs = {
    name: tf.constant(table[[name]].to_numpy(object if tensor.dtype == "string" else "float32"))
    for name, tensor in model.input.items()
}
outputs, columns = model.predict(inputs), {}
for head in card["heads"]:
    name, labels, values = head["name"], head["labels"], outputs[head["name"]]
    columns[name] = np.array(labels)[values.argmax(axis=1)] if labels else values[:, 0]
    columns |= {f"{name}/{label}": values[:, index] for index, label in enumerate(labels)}
pd.DataFrame(columns).to_csv(out, index=False)
"""
SPACE = {
    "data": {"path": "training.csv"},
    "heads": ["load", "grade"],
    "space": {"epochs": 5, "trunk_depth": 2, "trunk_width": 128, "branch_depth": 1, "branch_width": 64},
    "search": {"finals": False},
}


def write_table(path, row_count):
    """Eight numbers and a category, then two targets."""
    rng = np.random.default_rng(row_count)
    for start in range(0, row_count, 50_000):
        numbers = rng.normal(size=(min(50_000, row_count - start), 8)).round(4)
        table = pd.DataFrame(numbers).add_prefix("x")
        table["site"] = rng.choice(["north", "south", "east", "west"], len(table))
        table["load"] = (numbers[:, 0] * numbers[:, 1] + numbers[:, 2]).round(4)
        table["grade"] = np.array(["low", "middle", "high"])[np.digitize(numbers[:, 3], [-0.5, 0.5])]
        table.to_csv(path, mode="a", header=not start, index=False)


def train_model(directory):
    write_table(directory / "training.csv", 2000)
    (directory / "space.yaml").write_text(json.dumps(SPACE))
    measure(
        [
            *PARETUNE,
            "run",
            directory / "space.yaml",
            "--out",
            directory / "run",
            "--trials",
            "1",
            "--workers",
            "1",
        ]
    )
    return next((directory / "run" / "models").iterdir())


def compare_processes(directory, row_count, with_baseline):
    model, table = train_model(directory), directory / "table.csv"
    write_table(table, row_count)
    result = measure([*PARETUNE, "predict", model, table, "--out", directory / "paretune.csv"])
    if not with_baseline:
        return {"rows": row_count, "paretune": result}
    baseline = measure([sys.executable, "-c", BASELINE_SCRIPT, model, table, directory / "baseline.csv"])
    actual, expected = (pd.read_csv(directory / name) for name in ("paretune.csv", "baseline.csv"))
    # A near tie between two labels may fall either way, so their probabilities are compared instead.
    pd.testing.assert_frame_equal(actual.drop(columns="grade"), expected.drop(columns="grade"), atol=1e-4)
    ratio = round(baseline["seconds"] / result["seconds"], 2)
    return {"rows": row_count, "paretune": result, "pandas_and_keras": baseline, "ratio": ratio}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--no-baseline", action="store_true", help="measure paretune alone")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(
            json.dumps(
                compare_processes(Path(temporary_directory), options.rows, not options.no_baseline), indent=1
            )
        )
