"""`evaluate`, against scikit-learn's metrics on the output of `predict`."""

import json

import numpy as np
import pandas as pd
import pytest
from running import QUICK_SPACE, run_in_process
from sklearn import metrics
from typer.testing import CliRunner

import paretune
from paretune.cli.main import app
from paretune.inference import inputs, labeled_rows

HEADS = {
    "price": "regression",
    "share": "score",
    "sold": "binary",
    "grade": "multiclass",
    "tags": {"kind": "multilabel", "empty": "no_labels"},
}


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, row_count)).round(3)
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "city": rng.choice(["Oslo", "Köln", "Lyon"], row_count),
            "w": rng.integers(1, 4, row_count),
            "price": (100 + 10 * a + 2 * noise).round(2),
            "share": (1 / (1 + np.exp(-b))).round(3),
            "sold": np.where(a + noise > 0, "yes", "no"),
            "grade": np.array(list("xyz"))[np.digitize(b + noise / 3, [-0.5, 0.5])],
            "tags": np.select([a > 0.5, b > 0], ["p|q", "q"], ""),
        }
    )


NEW = make_table(600, seed=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    space = QUICK_SPACE | {"epochs": 40, "numeric_encoding": "standard", "dropout": 0, "learning_rate": 0.02}
    document = {"heads": HEADS, "space": space, "data": {"weights": "w"}}
    directory = tmp_path_factory.mktemp("evaluation") / "run"
    return run_in_process(document, directory, data=make_table(500, seed=0), trials=1, finals=False)


@pytest.fixture(scope="module")
def result(run):
    return evaluate(run, NEW)


@pytest.fixture(scope="module")
def predictions(run):
    return paretune.predict(run, NEW, quiet=True)


def evaluate(model, table):
    return paretune.evaluate(model, table, quiet=True)


def test_scores_and_bias_equal_those_of_scikit_learn(run, result, predictions):
    options = {"sample_weight": NEW.w}
    grade_probabilities = predictions[["grade/x", "grade/y", "grade/z"]]
    expected = {
        "price/mae": metrics.mean_absolute_error(NEW.price, predictions.price, **options),
        "share/r2": metrics.r2_score(NEW.share, predictions.share, **options),
        "sold/auc": metrics.roc_auc_score(NEW.sold == "yes", predictions["sold/yes"], **options),
        "sold/accuracy": metrics.accuracy_score(NEW.sold, predictions.sold, **options),
        "grade/log_loss": metrics.log_loss(NEW.grade, grade_probabilities, **options),
        "tags/accuracy": metrics.accuracy_score(NEW.tags, predictions.tags, **options),
    }
    assert {key: result["scores"][key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert result["row_count"] == 600
    assert result["reference_scores"] == run.cards[0].test
    assert result["standard_errors"].keys() == result["scores"].keys() == run.cards[0].test.keys()
    assert result["bias"].keys() == {"price", "share"}
    bias = np.average(predictions.price - NEW.price, weights=NEW.w)
    assert result["bias"]["price"]["value"] == pytest.approx(bias, rel=1e-3)
    assert (result["worse"], result["shifted_inputs"], result["notes"]) == ([], [], [])


def test_standard_errors_match_the_formula_also_on_a_subset(run, predictions, monkeypatch):
    monkeypatch.setattr("paretune.inference.evaluation._MAX_BOOTSTRAP_ROWS", 300)
    result, residuals = evaluate(run, NEW.drop(columns="w")), predictions.price - NEW.price
    assert result["standard_errors"]["price/mae"] == pytest.approx(residuals.abs().sem(), rel=0.2)
    assert result["bias"]["price"]["standard_error"] == pytest.approx(residuals.sem(), rel=1e-3)
    assert "not weighted" in result["notes"][0]


def test_export_in_chunks_gives_the_same_json(run, result, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "_MAX_CHUNK_ROWS", 250)
    paretune.export(run, out=tmp_path / "model")
    NEW.to_csv(tmp_path / "new.csv", index=False)
    output = CliRunner().invoke(
        app, ["evaluate", str(tmp_path / "model"), str(tmp_path / "new.csv"), "--json"]
    )
    document = json.loads(output.stdout)
    assert document["row_count"] == 600
    assert document["scores"] == pytest.approx(result["scores"], rel=1e-5)


def test_table_as_people_save_it_gives_the_same_scores(run, result, tmp_path):
    table = NEW.iloc[:, ::-1].rename(columns=str.upper).assign(SOLD=NEW.sold.str.title())
    table.insert(0, "Name", [f"item {index}" for index in table.index])
    text = (
        table.to_csv(sep=";", decimal=",", index=False) + ";;;;;;;;;\nTotal;;;;300,5;60000,5;1200;;1,5;2,5\n"
    )
    (tmp_path / "new.csv").write_bytes(f"Sales, second half\n\n{text}".encode("cp1252"))
    saved = evaluate(run, tmp_path / "new.csv")
    assert saved["row_count"] == 600
    assert saved["scores"] == pytest.approx(result["scores"], rel=1e-5)


def test_drift_is_named_plainly(run, capsys):
    drifted = NEW.assign(price=NEW.price + 20, b=NEW.b + 1, city=NEW.city.replace("Oslo", "Graz"))
    result = paretune.evaluate(run, drifted)
    assert "price/mae" in result["worse"]
    assert "sold/log_loss" not in result["worse"]
    assert result["bias"]["price"]["value"] == pytest.approx(-20, abs=2)
    assert {shift["input"] for shift in result["shifted_inputs"]} == {"b", "city"}
    output = capsys.readouterr().out
    assert "clearly worse on these rows than on its test rows: price/mae" in output
    assert "label unseen in training" in output


def test_missing_labels_and_columns_are_not_scored(run):
    table = NEW.drop(columns="tags").assign(share=np.nan)
    table.loc[:99, ["price", "sold", "grade"]] = [np.nan, "", "NA"]
    table.loc[100:199, "price"] = np.nan
    result = evaluate(run, table)
    assert result["row_count"] == 500
    assert result["label_counts"] == {"price": 400, "share": 0, "sold": 500, "grade": 500}
    assert result["scores"]["price/mae"] == pytest.approx(evaluate(run, NEW[200:])["scores"]["price/mae"])
    assert [note.split("'")[1] for note in result["notes"]] == ["share", "tags"]


def test_unseen_class_counts_as_an_error(run, predictions):
    table = NEW.copy()
    table.loc[:199, ["grade", "sold", "tags"]] = ["new", "maybe", "r"]
    result = evaluate(run, table)
    accuracy = metrics.accuracy_score(table.grade, predictions.grade, sample_weight=NEW.w)
    assert result["scores"]["grade/accuracy"] == pytest.approx(accuracy)
    assert "grade/log_loss" in result["worse"]
    assert result["label_counts"]["sold"] == 400
    assert [note.partition(": ")[2][:3] for note in result["notes"]] == ["200"] * 3


def test_large_table_is_scored_on_a_sample(run, result, monkeypatch):
    monkeypatch.setattr(labeled_rows, "MAX_STORED_CELLS", 8000)
    sampled = evaluate(run, NEW)
    assert sampled["row_count"] == 600
    assert "on a random" in sampled["notes"][0]
    assert sampled["scores"]["price/mae"] == pytest.approx(result["scores"]["price/mae"], rel=0.2)
    assert sampled["standard_errors"]["price/mae"] > result["standard_errors"]["price/mae"]


def test_training_rows_get_a_note(run):
    assert evaluate(run, make_table(500, seed=0))["notes"][0].startswith("400 of the 500 rows equal")


def test_one_row_has_scores_but_no_comparison(run, capsys):
    result = paretune.evaluate(run, NEW[:1])
    assert "price/mae" in result["scores"]
    assert result["worse"] == []
    assert "too few" in capsys.readouterr().out
    json.dumps(result, allow_nan=False)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (NEW.drop(columns=list(HEADS)), "none of the model's target columns"),
        (NEW.drop(columns="a"), "lacks columns that the model needs: 'a'"),
        (NEW[["a", "b", "city"]].assign(price=np.nan), "target columns are empty"),
        (NEW[["a", "b", "city"]].assign(sold="ja"), "such as 'ja', but the model's are 'no', 'yes'"),
        (NEW.assign(price="cheap"), "'cheap'.* is not a number"),
        (NEW.assign(share=50), "outside 0 to 1"),
    ],
)
def test_invalid_table_is_refused(run, table, message):
    with pytest.raises(paretune.InputError, match=message):
        evaluate(run, table)


def test_custom_objective_needs_allow_code_and_groups_widen_the_standard_error(tmp_path):
    def median_error(y_true, y_pred):
        return np.median(abs(y_true - y_pred))

    table = NEW[["a", "price"]].assign(site=np.arange(600) // 30, text=NEW.city + " " + NEW.grade)
    document = {
        "heads": {"price": {"objective": median_error, "direction": "minimize"}},
        "inputs": {"text": "text"},
        "data": {"group": "site", "validation": 0.3},
        "space": QUICK_SPACE,
    }
    run = run_in_process(document, tmp_path, data=table, trials=1, finals=False)
    table = table.assign(price=table.price + 100 + 5 * table.site, text=table.text + " and more words")
    without_code = evaluate(run, table.drop(columns="site"))
    assert without_code["worse"] == ["price/mae"]
    assert "--allow-code" in without_code["notes"][0]
    result = paretune.evaluate(run, table, allow_code=True, quiet=True)
    assert result["worse"] == ["price/median_error"]
    expected = (paretune.predict(run, table).price - table.price).abs().median()
    assert result["scores"]["price/median_error"] == pytest.approx(expected, rel=1e-4)
    assert result["standard_errors"]["price/mae"] > 3 * without_code["standard_errors"]["price/mae"]
    assert result["shifted_inputs"][0]["description"] == "the mean length went from 6 to 21"
