"""Small generated tables, and the problems that paretune makes of them."""

from pathlib import Path

import numpy as np
import pandas as pd

from paretune.config.loading import parse_config
from paretune.data.heads import HEAD_KINDS
from paretune.data.problem import load_problem


def make_problem(table, heads="y", data=None, **sections):
    return load_problem(parse_config({"data": data or {}, "heads": heads} | sections), Path(), table)


def make_linear_table(row_count=200):
    """The inputs `a` and `b`, and the target `y`."""
    a, b = np.random.default_rng(0).uniform(size=(2, row_count)).round(4)
    return pd.DataFrame({"a": a, "b": b, "y": (10 + 20 * a + 5 * b).round(3)})


def make_all_heads_problem(missing_fraction=0.0, weighted=True, row_count=120, **head_options):
    """One head of each kind, named after it. `head_options` maps a kind to its options."""
    rng = np.random.default_rng(0)
    targets = pd.DataFrame(
        {
            "regression": rng.lognormal(3, 1, row_count),
            "score": rng.random(row_count) ** 2,
            "binary": rng.choice(["no", "yes"], row_count, p=[0.7, 0.3]),
            "multiclass": rng.choice(list("abcd"), row_count),
            "multilabel": rng.choice(["p", "q", "p|r", "q|r", "p|q"], row_count),
        }
    )
    table = targets.mask(rng.random(targets.shape) < missing_fraction)
    table = table.assign(x=rng.random(row_count), w=rng.random(row_count))
    heads = {kind: {"kind": kind} | head_options.get(kind, {}) for kind in HEAD_KINDS}
    return make_problem(table, heads, {"weights": "w"} if weighted else {})
