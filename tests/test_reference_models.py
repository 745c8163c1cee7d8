"""The files in spaces/, and models of the user's own."""

from pathlib import Path

import numpy as np
import pytest
from running import run_in_process

import paretune
from paretune.config.loading import read_document
from paretune.data.examples import make_example_table

SPACES = Path(__file__).parents[1] / "spaces"
IMAGES = """
import keras
from keras import ops

def build(hp, inputs, heads):
    image = inputs["image"].tensor
    hidden = keras.layers.Conv2D(hp["filters"], 3, kernel_regularizer=keras.regularizers.L2(hp["penalty"]))(image)
    hidden = keras.layers.Flatten()(keras.layers.Dropout(0.1)(hidden))
    hidden = keras.layers.BatchNormalization(momentum=0.8, center=False, scale=False)(hidden)
    return keras.Model({"image": image}, {name: keras.layers.Dense(h.units)(hidden) for name, h in heads.items()})

def pinball_loss(y_true, y_pred):
    residual = y_true - y_pred
    return ops.maximum(0.9 * residual, -0.1 * residual)

def max_error(y_true, y_pred):
    return abs(y_true - y_pred).max()
"""


def train_baseline(name, tmp_path, **options):
    run = run_in_process(SPACES / f"{name}.yaml", tmp_path, trials=1, finals=False, validation=0.2, **options)
    (trial,), (card,) = run.records, run.cards
    assert (trial.is_baseline, trial.state) == (True, "complete")
    return card


def test_energy(tmp_path):
    table = make_example_table("buildings").rename(columns={"heating_load": "Y1", "cooling_load": "Y2"})
    card = train_baseline("energy", tmp_path, data=table)
    assert card.parameters == 36_354
    assert min(card.test["Y1/r2"], card.test["Y2/r2"]) > 0.9


def test_tickets(tmp_path):
    table = make_example_table("tickets")[:300]
    table.loc[::7, "title"] = ""
    card = train_baseline("tickets", tmp_path, data=table)
    assert card.networks[0].text_encoder == "lstm"
    # The loop's packed LSTM scored the validation rows, and Keras' own predicts them here.
    split = np.loadtxt(tmp_path / "split.csv", str, delimiter=",", skiprows=1)[:, 1]
    residual = (paretune.predict(tmp_path, table).priority - table.priority)[split == "validation"]
    assert residual.abs().mean() == pytest.approx(card.validation["priority/mae"], rel=1e-4)


def test_cheap_text_encoders_learn(tmp_path):
    space = read_document(SPACES / "tickets.yaml") | {
        "baseline": None,
        "space": {"text_encoder": ["tfidf", "pooled"], "epochs": 15},
    }
    run = run_in_process(
        space, tmp_path, trials=2, sampler="grid", finals=False, early_stopping=False, validation=0.2
    )
    assert (run.trials["val/department/accuracy"] > 0.7).all()
    assert (run.trials["val/priority/mae"] < run.saved_front.dummy.validation["priority/mae"]).all()


def test_mixed_sweeps_the_loss_weights(tmp_path):
    trials = run_in_process(SPACES / "mixed.yaml", tmp_path, validation=0.2, front_size=1).trials
    by_weight = trials.sort_values("hp/loss_weights/amount")
    np.testing.assert_allclose(by_weight["hp/loss_weights/amount"], np.logspace(-2, 2, 9), rtol=1e-3)
    assert by_weight["val/amount/r2"].iloc[-1] > by_weight["val/amount/r2"].iloc[0]
    assert trials[["val/faulty/precision", "val/faulty/recall"]].notna().all(axis=None)


def test_branches(tmp_path):
    card = train_baseline("branches", tmp_path)
    assert card.parameters == 785 * (8 + 16) + 9 * 10 + 17
    assert card.test["digit/accuracy"] > 0.85


@pytest.mark.parametrize("seed", [0, 10, 12])  # the last two have refits that do not converge
def test_line_extrapolates(tmp_path, seed):
    run = run_in_process(SPACES / "line.yaml", tmp_path, trials=12, seed=seed)
    assert run.info.row_counts["test"] == 10
    assert run.front.query("recommended")["test/y/mae"].item() < 0.5


def test_custom_model_example(tmp_path):
    run = run_in_process(
        SPACES / "own_model.yaml", tmp_path, data=make_example_table("mixed")[:500], trials=2
    )
    assert run.cards[-1].name == "ensemble"
    assert run.cards[-1].test["amount/r2"] > 0.2
    assert paretune.predict(tmp_path / "models/ensemble", make_example_table("mixed")).amount.notna().all()


def test_images_with_an_own_loss_metric_and_penalty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(IMAGES)
    rng = np.random.default_rng(0)
    images = rng.normal(size=(400, 5, 5, 1))
    light = images.sum(axis=(1, 2, 3)) + rng.normal(0, 2, 400)
    arrays = {
        "image": images,
        "light": light,
        "side": np.where(images[:, 0].sum(axis=(1, 2)) > 0, "top", "bottom"),
    }
    space = {
        "data": {"validation": 0.25},
        "heads": {
            "light": {
                "loss": "own.py:pinball_loss",
                "objective": "own.py:max_error",
                "direction": "minimize",
            },
            "side": None,
        },
        "model": "own.py:build",
        "space": {"filters": 4, "penalty": [0.0, 10.0], "epochs": 30, "learning_rate": 0.01},
        "search": {"sampler": "grid", "finals": False, "early_stopping": False},
    }
    run = run_in_process(space, "run", data=arrays)
    free, penalised = (np.abs(np.load(f"run/weights/{n}.npz")["weight/weight/0"]).mean() for n in range(2))
    assert penalised < free / 3
    y_pred = paretune.predict(run, {"image": images}, allow_code=True)
    assert (y_pred.light > light).mean() > 0.7
    assert (y_pred.side == arrays["side"]).mean() > 0.8
    assert run.info.objectives[0].key == "light/max_error"


def test_a_model_that_cannot_be_built_stops_the_run_with_its_cause(tmp_path):
    (tmp_path / "own.py").write_text("def build(hp, inputs, heads):\n    return hp['depht']")
    (tmp_path / "own.yaml").write_text("{data: {example: line}, heads: [y], model: own.py:build}")
    with pytest.raises(paretune.RunError, match=r"The first 3 trials failed\. KeyError: 'depht'"):
        run_in_process(tmp_path / "own.yaml", tmp_path / "run")
