"""What users could get elsewhere, on the rows and by the metrics of a paretune run."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from paretune.config.loading import parse_config
from paretune.data.problem import load_problem
from paretune.metrics.predictions import Predictions
from paretune.metrics.scoring import Scorer

CATBOOST_SECONDS_PER_HEAD = 60


class _TimeLimit:
    def __init__(self):
        self._end = time.monotonic() + CATBOOST_SECONDS_PER_HEAD

    def after_iteration(self, info):
        return time.monotonic() < self._end


def score_catboost(space):
    """Default CatBoost, one model for each head, trained on all but the test rows."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    dataset = _load_dataset(space)
    frame = pd.DataFrame({name: values[:, 0] for name, values in dataset.inputs.items()})
    categories = [column.name for column in dataset.input_columns if column.kind == "category"]

    def fit(head, rows):
        # Regression heads are scored by MAE, so that is CatBoost's loss too.
        is_regression = head.column.kind == "regression"
        model_class = partial(CatBoostRegressor, loss_function="MAE") if is_regression else CatBoostClassifier
        model = model_class(verbose=0, allow_writing_files=False, cat_features=categories)
        return model.fit(frame.iloc[rows], dataset.targets[head.name][rows, 0], callbacks=[_TimeLimit()])

    return _compute_test_scores(dataset, fit, frame.iloc[dataset.test_rows])


def score_tfidf(space):
    """TF-IDF of words and word pairs over all inputs, and a logistic regression for each head."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    dataset = _load_dataset(space)
    texts = [" ".join(cells) for cells in np.hstack(list(dataset.inputs.values()))]
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    features = vectorizer.fit(texts[: dataset.non_test_row_count]).transform(texts)

    def fit(head, rows):
        return LogisticRegression(C=10, max_iter=1000).fit(
            features[rows], dataset.targets[head.name][rows, 0]
        )

    return _compute_test_scores(dataset, fit, features[dataset.test_rows])


def _load_dataset(space):
    return load_problem(parse_config(space), Path()).dataset


def _compute_test_scores(dataset, fit, test_features):
    training_rows, by_head = np.arange(dataset.non_test_row_count), {}
    for head in dataset.heads:
        model = fit(head, training_rows[dataset.get_label_mask(head, training_rows)])
        if head.column.kind == "regression":
            by_head[head.name] = model.predict(test_features)[:, None]
        else:
            probabilities = np.zeros((len(dataset.test_rows), len(head.column.labels)))
            probabilities[:, model.classes_.astype(int)] = model.predict_proba(test_features)
            by_head[head.name] = probabilities[:, -head.units :]
    return Scorer(dataset, [], {}).compute_scores(Predictions(dataset.test_rows, by_head), {})
