import pytest
from openpyxl import load_workbook
from reporting.synthetic import SPACE, make_run

from paretune.reporting import metrics, write_report


def read_sheets(run):
    workbook = load_workbook(write_report(run).with_name("results.xlsx"))
    return {
        sheet.title: {column[0].value: column[1:] for column in sheet.iter_cols()}
        for sheet in workbook.worksheets
    }


def test_workbook_holds_the_front_and_all_trials(default_run):
    front, trials = read_sheets(default_run).values()
    assert [str(cell.value) for cell in front["trial"]] == [card.name for card in default_run.cards]
    assert front["test/heating/mae"][0].value == pytest.approx(default_run.cards[0].test["heating/mae"])
    assert front["test/heating/mae"][0].number_format == "#,##0.0000"
    assert [cell.value for cell in trials["state"]] == [trial.state for trial in default_run.records]


def test_text_stays_text(tmp_path):
    choices = ["=1+1", "{=A1}", "https://example.org", "<r><t>x</t></r>", "007"]
    run = make_run(tmp_path, {"=y": "regression"}, model="mine.py:build", space=SPACE | {"own": choices})
    cells = read_sheets(run)["Trials"]["hp/own"]
    assert {cell.value for cell in cells} == set(choices)
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_trials_of_a_large_run_keep_only_their_objectives(default_run, monkeypatch):
    monkeypatch.setattr(metrics, "_MAX_TRIAL_SCORES", 100)
    front, trials = read_sheets(default_run).values()
    assert [name for name in trials if name.startswith("val/")] == ["val/heating/mae", "val/cooling/mae"]
    assert "val/heating/rmse" in front


def test_conditional_and_list_hyperparameters(tmp_path):
    space = {
        "trunk": [[64, 32], [128]],
        "learning_rate": 0.01,
        "optimizer": ["adam", "adamw"],
        "weight_decay": {"choices": [0.01, 0.1], "when": {"optimizer": "adamw"}},
    }
    run = make_run(tmp_path, trial_count=10, space=space)
    trials = read_sheets(run)["Trials"]
    assert [cell.value for cell in trials["hp/weight_decay"]] == [
        t.params.get("weight_decay") for t in run.records
    ]
    assert list(trials).index("hp/weight_decay") < list(trials).index("val/heating/mae")
    assert {cell.value for cell in trials["hp/trunk"]} == {"[128, 128]", "[64, 32]", "[128]"}
