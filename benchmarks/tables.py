"""The public tables that the benchmarks use. `DATA` is the directory that holds them."""

import os
import runpy
from pathlib import Path

import pandas as pd

TESTS_DIRECTORY = Path(__file__).parents[1] / "tests"
DATA = Path(os.environ.get("PARETUNE_DATA", Path(__file__).parents[2] / "shared/data")).resolve()

# The file, its heads (or how many of the last columns they are), and further keys under `data`.
TABLES = {
    "energy": ("energy/ENB2012_data.xlsx", ["Y1", "Y2"], {}),
    "wine": ("mixed/wine_quality.csv", ["quality", "colour"], {}),
    "adult": ("mixed/adult.csv.gz", ["income", "marital_status", "age"], {}),
    "ames": ("mixed/ames_housing.csv", ["SalePrice", "Overall Qual", "Central Air"], {}),
    "slump": ("multi-target/slump.csv", 3, {}),
    "wq": ("multi-target/wq.csv", 14, {}),
    "scm20d": ("multi-target/scm20d.csv.gz", 16, {"split": "order"}),
    "parkinsons": ("multi-target/parkinsons.csv", ["motor_UPDRS", "total_UPDRS"], {"group": "subject#"}),
    "emotions": ("multi-target/emotions.csv", 6, {}),
}
TICKETS = {
    "bueck": ("tickets/bueck_tickets.csv.gz", ["priority", "queue"], ["subject", "body", "tags"]),
    "jira": (
        "tickets/apache_jira_issues.csv.gz",
        ["priority", "project"],
        ["summary", "description", "impact_tags"],
    ),
}


def make_space(name, seed=0, **search):
    """A space that says what the table is, and leaves all else at its default."""
    if name in TICKETS:
        file, heads, inputs = TICKETS[name]
        space = {"data": {"path": str(DATA / file)}, "inputs": inputs}
    else:
        file, heads, data = TABLES[name]
        space = {"data": {"path": str(DATA / file), **data}}
        if isinstance(heads, int):
            heads = list(pd.read_csv(DATA / file, nrows=0).columns[-heads:])
    return space | {"heads": heads, "search": {"seed": seed, **search}}


def get_speed_space():
    """The ranges of the speed benchmark, which the simulated runner of the tests uses too."""
    return runpy.run_path(str(TESTS_DIRECTORY / "simulation.py"))["SPACE"]
