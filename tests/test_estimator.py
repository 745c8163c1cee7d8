"""`ParetoSearch`, as scikit-learn's tools call it."""

import pickle
import tempfile

import keras
import numpy as np
import pandas as pd
import pytest
from running import QUICK_SPACE, search_in_process
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import paretune

X = np.random.default_rng(0).normal(size=(240, 3))
SPACE = QUICK_SPACE | {"epochs": 40, "dropout": 0, "numeric_encoding": "standard", "learning_rate": 0.03}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Checks that nothing is left in the working directory or the temporary one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with search_in_process():
        yield
    # TensorFlow's AutoGraph deletes its own files when the process exits.
    assert [
        path for path in tmp_path.iterdir() if not path.name.startswith(("__autograph", "__pycache"))
    ] == []


def make_search(**parameters):
    defaults = {"trials": 1, "finals": False, "space": SPACE, "options": {"validation": 0.2}}
    return paretune.ParetoSearch(**defaults | parameters)


@pytest.mark.parametrize(
    "name", ["check_estimator_cloneable", "check_set_params", "check_pipeline_consistency"]
)
def test_scikit_learn_check_passes(name):
    getattr(estimator_checks, name)("ParetoSearch", make_search(task="classification", space=QUICK_SPACE))


def test_regression_in_a_pipeline_under_cross_validation():
    pipeline = make_pipeline(StandardScaler(), make_search())
    assert (cross_val_score(pipeline, X, 3 * X[:, 0] - X[:, 1], cv=2, error_score="raise") > 0.9).all()


def test_binary_classifier_under_a_scorer_that_needs_probabilities():
    y = np.where(X[:, 0] > 0, "yes", "zero")  # paretune alone would take "yes" as the positive class
    scores = cross_val_score(
        make_search(), sparse.csr_array(X), y, cv=2, scoring="roc_auc", error_score="raise"
    )
    assert (scores > 0.95).all()


def test_data_frame_with_mixed_outputs_survives_pickling():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"a": X[:, 0], "city": rng.choice(["p", "q"], 240)}, index=rng.permutation(240) + 7)
    y = pd.DataFrame({"a": 2 * frame.a + (frame.city == "p"), "grade": np.where(frame.a > 0, "NA", "na")})
    y.iloc[:5] = None
    search = make_search().fit(frame, y, sample_weight=rng.uniform(1, 2, 240), groups=np.arange(240) // 2)
    predictions = search.predict(frame)
    assert predictions.shape == (240, 2)
    assert set(predictions[:, 1]) == {"NA", "na"}
    assert search.score(frame, y) > 0.9
    assert [column.name for column in search.card_.inputs] == list(search.feature_names_in_) == ["a", "city"]
    assert (search.card_.weight_column, search.card_.group_column) == ("weights", "group")
    assert search.front_.recommended.sum() == len(search.trials_) == 1
    assert not hasattr(search, "predict_proba")
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict(frame), predictions)
    with pytest.raises(ValueError, match="feature names should match"):
        search.predict(frame[["city", "a"]])


def test_several_class_outputs_keep_their_dtype_and_order():
    y = np.stack([np.array([10, 2, -1])[np.digitize(X[:, 0], [-0.5, 0.5])], X[:, 1] > 0], axis=1)
    search = make_search().fit(X.tolist(), y)
    predictions, probabilities = search.predict(X), search.predict_proba(X)
    assert is_classifier(search)
    assert predictions.dtype == y.dtype
    assert (predictions == y).mean() > 0.9
    assert [classes.tolist() for classes in search.classes_] == [[-1, 2, 10], [0, 1]]
    for index, classes in enumerate(search.classes_):
        assert np.array_equal(classes[probabilities[index].argmax(axis=1)], predictions[:, index])


def test_custom_model_takes_images(tmp_path_factory):
    def build(hp, inputs, heads):
        image = inputs["x"].tensor
        return keras.Model({"x": image}, {"y": keras.layers.Dense(1)(keras.layers.Flatten()(image))})

    images, directory = np.random.default_rng(0).normal(size=(200, 2, 2)), tmp_path_factory.mktemp("run")
    y = images.sum(axis=(1, 2))[:, None]
    search = make_search(model=build, space={"epochs": 40, "learning_rate": 0.05}, out=directory).fit(
        images, y
    )
    assert search.predict(images).shape == (200, 1)
    assert search.score(images, y) > 0.9
    assert paretune.status(directory).is_finished


def test_parameters_tags_and_invalid_input():
    search = make_search(task="classification")
    assert clone(search).get_params() == search.get_params()
    assert is_classifier(search)
    assert is_regressor(clone(search).set_params(task="regression"))
    with pytest.raises(NotFittedError):
        search.predict(X)
    for estimator, arguments, message in (
        (make_search(task="ranking"), (X, X[:, 0]), "task: expected"),
        (search, (X, np.ones(240)), "at least 2 classes"),
        (search, (X, X[:, 0]), "'y' is continuous"),
        (search, (X * 1j, X[:, 0] > 0), "Complex data"),
        (search, (X[:, 0], X[:, 0] > 0), "Expected a 2D array"),
        (search, (X, X[:9, 0] > 0), "inconsistent numbers of samples"),
        (make_search(options={"trails": 1}), (X, X[:, 0]), "Did you mean 'trials'"),
    ):
        with pytest.raises(ValueError, match=message):
            estimator.fit(*arguments)
        with pytest.raises(NotFittedError):
            estimator.predict(X)
