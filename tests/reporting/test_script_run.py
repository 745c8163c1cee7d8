"""The report of a `train:` script's search, which has no table, heads or dummy predictor."""

import pytest
from openpyxl import load_workbook
from running import run_in_process

from paretune.reporting.alerts import get_alerts
from paretune.reporting.progress import compute_progress

SCRIPT = """
import keras

MODEL = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])


def train(params, report):
    loss = 1 + params["rate"] + params.get("momentum", 0) / 100
    report({"val_loss": loss, "val_auc": 0.5 + params["rate"] / 3})
    return MODEL
"""


@pytest.fixture(scope="module")
def script_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("script")
    (directory / "script.py").write_text(SCRIPT)
    space = {
        "train": f"{directory / 'script.py'}:train",
        "objectives": {"val_loss": "minimize", "val_auc": "maximize"},
        "space": {
            "rate": {"min": 0.1, "max": 1.0},
            "optimizer": ["adam", "sgd"],
            "momentum": {"min": 0.5, "max": 0.99, "when": {"optimizer": "sgd"}},
        },
    }
    return run_in_process(space, directory / "run", trials=22, sampler="random", front_size=4)


def test_page_names_the_objectives_and_nothing_that_a_script_lacks(open_report, script_run):
    page = open_report(script_run)
    text = page.inner_text("main").lower()
    assert page.locator("#summary tbody th").all_inner_texts() == ["val_loss", "val_auc"]
    assert [term for term in ("dummy", "head", "rows", "trunk", "undefined", "nan") if term in text] == []
    assert page.inner_text("#effects .bars span") == "rate"
    assert page.text_content("#front-plot .xtitle") == "val_loss"  # Every model has the same size.
    assert page.locator("#diagnostics .plot .scatterlayer .trace").count() == 2
    assert compute_progress(script_run).volumes[-1] > 0
    assert get_alerts(script_run) == []


def test_chooser_maximizes_a_maximized_objective(open_report, script_run):
    page = open_report(script_run)
    page.locator("#priorities input").first.fill("0")
    expected = max(script_run.cards, key=lambda card: card.validation["val_auc"])
    assert page.get_attribute("#choice", "data-name") == expected.name


def test_workbook_holds_the_objectives(script_run):
    header = next(load_workbook(script_run.directory / "results.xlsx")["Trials"].values)
    assert {"hp/momentum", "val/val_loss", "val/val_auc"} <= set(header)
