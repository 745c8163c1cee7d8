"""An export in a fresh process that cannot import paretune, and the user code."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from running import cli
from sklearn.metrics import accuracy_score, log_loss, mean_absolute_error

import paretune
from paretune.errors import InputError
from paretune.storage.usage import make_usage_example

STANDALONE_SCRIPT = """
import json, os, sys
sys.modules["paretune"] = None
usages, table = json.load(sys.stdin)
for directory, usage in usages:
    os.chdir(directory)
    exec(usage, scope := {})

import pandas as pd, tensorflow as tf
table = pd.DataFrame(table)
columns = {name: table[name].to_list() for name in ("gr\\xf6\\xdfe", "Text")}
columns["my tags"] = table["my tags"].str.replace(" ", "_").str.replace("|", " ").to_list()
columns["day"] = table["day"].to_numpy("datetime64[D]").astype("f")
columns |= {name: table[name].to_numpy("f") for name in ("size (m/s) %", "2024")}
outputs = scope["model"]({name: tf.constant(values)[:, None] for name, values in columns.items()})
print(json.dumps({head: values.numpy().tolist() for head, values in outputs.items()}))
"""
# Where files are ASCII by default, a vocabulary that Keras kept in a text file would not load.
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}


@pytest.fixture(scope="module")
def standalone_outputs(mixed_run, numeric_run, custom_run, table, tmp_path_factory):
    """Runs the usage lines of every model, then gives the mixed model's outputs for the whole table."""
    custom, mixed = tmp_path_factory.mktemp("custom_export"), tmp_path_factory.mktemp("mixed_export")
    card = paretune.export(mixed_run, out=mixed)
    usages = [
        *((numeric_run.get_model_path(item).parent, item.usage) for item in numeric_run.cards),
        (custom, paretune.export(custom_run, out=custom, allow_code=True).usage),
        (mixed, make_usage_example(card.inputs * 10, card.heads, None)),  # the form for wide tables
        (mixed, card.usage),
    ]
    result = subprocess.run(
        [sys.executable, "-c", STANDALONE_SCRIPT],
        input=json.dumps([usages, table.to_dict("list")], default=str),
        capture_output=True,
        text=True,
        env=os.environ | ASCII_LOCALE,
        timeout=400,
    )
    assert result.returncode == 0, result.stderr
    return {head: np.array(values) for head, values in json.loads(result.stdout.splitlines()[-1]).items()}


def test_non_ascii_vocabulary_survives_saving(standalone_outputs, mixed_run, table):
    def predict_costs(rows):
        return paretune.predict(mixed_run, rows)["z/cost €"].to_numpy()

    np.testing.assert_allclose(standalone_outputs["z/cost €"][:, 0], predict_costs(table), atol=1e-5)
    # A word that was lost would count as unseen.
    cells = [
        ("größe", "Zürich", "Zärich"),
        ("my tags", "é", "è"),
        ("Text", "服", "未"),
        ("Text", "сети", "сеть"),
    ]
    pairs = [table[:1].assign(**{column: word}) for column, *words in cells for word in words]
    known, unseen = predict_costs(pd.concat(pairs)).reshape(-1, 2).T
    assert (abs(known - unseen) > 1e-6).all()


def test_model_reproduces_card_test_scores(standalone_outputs, mixed_run, table):
    card = mixed_run.cards[0]
    rows = pd.read_csv(mixed_run.directory / "split.csv").query("part == 'test'")["row"]
    y_score = {head: values[rows] for head, values in standalone_outputs.items()}
    y_true, heads = table.iloc[rows], {head.name: head for head in card.heads}
    is_yes = y_true["is ok?"] == "yes"
    scores = {
        "z/cost €/mae": mean_absolute_error(y_true["z/cost €"], y_score["z/cost €"]),
        "1/log_loss": -np.log(y_score["1"][y_true[["1"]].to_numpy() == np.array(heads["1"].labels)]).mean(),
        "is ok?/log_loss": log_loss(is_yes, y_score["is ok?"]),
        "is ok?/accuracy": accuracy_score(is_yes, y_score["is ok?"] >= heads["is ok?"].threshold),
    }
    assert scores == pytest.approx({key: card.test[key] for key in scores}, rel=1e-4)


def test_user_code_runs_only_when_allowed(custom_run, table, tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("own_")]:
        monkeypatch.delitem(sys.modules, name)
    marker = custom_run.directory.parent / "ran"
    marker.unlink()
    other = next(
        trial.number for trial in custom_run.records if str(trial.number) != custom_run.cards[0].name
    )
    for attempt in (
        lambda: paretune.export(custom_run, out=tmp_path),
        lambda: paretune.export(custom_run, out=tmp_path, trial=other),
        lambda: paretune.predict(custom_run, table),
    ):
        with pytest.raises(InputError, match="--allow-code"):
            attempt()
    assert not marker.exists()

    assert len(paretune.predict(custom_run, table, allow_code=True)) == len(table)
    assert marker.exists()


def test_cli_rebuilds_custom_model_without_library_output(custom_run, table, tmp_path):
    other = next(
        trial.number for trial in custom_run.records if str(trial.number) != custom_run.cards[0].name
    )
    options = ["--trial", other, "--format", "savedmodel", "--allow-code"]
    result = cli("export", custom_run.directory, "--out", tmp_path, *options)
    assert (result.stdout, result.stderr) == (f"Exported model {other} to {tmp_path}.\n", "")
    assert len(paretune.predict(tmp_path, table, allow_code=True)) == len(table)
