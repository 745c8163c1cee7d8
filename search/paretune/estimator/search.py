"""The estimator `ParetoSearch`."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

import paretune
from paretune.data.heads import make_head
from paretune.errors import InputError
from paretune.estimator.adapters import (
    StoredModel,
    Task,
    add_column,
    encode_target,
    infer_task,
    make_labels,
    pack_table,
    to_array,
    to_frame,
)

_RUN_PARAMETERS = ("trials", "time", "workers", "seed", "sampler", "finals", "test", "quiet")


class ParetoSearch(BaseEstimator):
    """Runs a search in `fit`, with one head for each column of `y`, and predicts with its recommended model.

    Args:
        task: "regression", "classification", or one of them for each output. With "auto", strings, booleans,
            categoricals, any two values and up to 20 integers are classes. scikit-learn stratifies its folds
            only if this is "classification".
        trials: The number of trials. With neither this nor `time`, it is 100 trials or 180 seconds.
        time: A bound on each `fit`, such as "60s".
        workers: The number of workers. By default, what the cores and the memory allow.
        seed: For the splits, the sampler and the weights.
        sampler: The name of a built-in sampler, or any Optuna sampler.
        finals: Whether the top trials are re-evaluated, ensembled and refitted on all rows.
        test: The fraction of rows kept for testing. It is 0, since scikit-learn holds out its own.
        space: The section `space` of a space file, as a dict.
        model: A function `build(hp, inputs, heads)`: see docs/python.md.
        out: A run directory to keep. By default a temporary one is used and deleted.
        quiet: Whether to print nothing.
        options: Further arguments of `paretune.run`, as a dict.

    Attributes:
        front_: A DataFrame with the contents of front.csv.
        trials_: A DataFrame with the contents of trials.csv.
        card_: The recommended model's card.
        classes_: The sorted classes. With several outputs, a list that has None for a regression output.
        n_features_in_: The number of columns of `X`.
        feature_names_in_: Their names, if they are strings.
    """

    def __init__(
        self,
        *,
        task: Literal["auto"] | Task | Sequence[Task] = "auto",
        trials: int | None = None,
        time: float | str | None = None,
        workers: int | None = None,
        seed: int = 0,
        sampler: Any = None,
        finals: bool = True,
        test: float = 0.0,
        space: Mapping[str, Any] | None = None,
        model: Callable[..., Any] | str | None = None,
        out: str | Path | None = None,
        quiet: bool = True,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.task = task
        self.trials = trials
        self.time = time
        self.workers = workers
        self.seed = seed
        self.sampler = sampler
        self.finals = finals
        self.test = test
        self.space = space
        self.model = model
        self.out = out
        self.quiet = quiet
        self.options = options

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Runs the search.

        Args:
            X: A DataFrame, whose column kinds are inferred, or an array or sparse matrix with one row for each
                sample. An array of more than two dimensions is one input.
            y: Shape (rows,) or (rows, outputs). NaN or None is a missing label.
            sample_weight: A weight for each row, in the loss and the scores.
            groups: A label for each row. A group stays on one side of each split.

        Returns:
            This estimator.
        """
        if y is None:
            raise InputError("ParetoSearch requires y to be passed, but the target y is None.")
        y = y if isinstance(y, pd.Series | pd.DataFrame) else to_array(y)
        check_consistent_length(X, y, sample_weight, groups)
        table = self._to_table(X, reset=True)
        is_typed = isinstance(X, pd.DataFrame)  # an array's numbers are never ids or category codes
        inputs = {
            name: "number" if not is_typed and values.ndim == 1 and values.dtype.kind == "f" else None
            for name, values in table.items()
        }
        targets, heads, classes = to_frame(y), {}, []
        for (name, values), task in zip(targets.items(), self._get_tasks(targets), strict=True):
            classes.append(np.unique(values.dropna().to_numpy()) if task == "classification" else None)
            encoded, head = encode_target(values, classes[-1])
            heads[add_column(table, str(name), encoded)] = head
        options = {name: getattr(self, name) for name in _RUN_PARAMETERS}
        for key, values in (("weights", sample_weight), ("group", groups)):
            if values is not None:
                options[key] = add_column(table, key, np.asarray(values))
        options |= self.options or {}
        # Columns that are not declared keep their inferred roles, so that an id column is left out.
        document = {"heads": heads, "space": self.space, "model": self.model}
        document["inputs"] = {name: kind for name, kind in inputs.items() if kind}
        with (
            nullcontext(self.out)
            if self.out
            else tempfile.TemporaryDirectory(prefix="paretune-") as directory
        ):
            run = paretune.run(document, data=pack_table(table), out=directory, **options)
            self._stored_model = StoredModel(run)
            self.front_, self.trials_, self.card_ = run.front, run.trials, self._stored_model.card
        self._output_classes: list[Any] = classes  # an array, or None for a regression
        self._is_1d = np.ndim(y) == 1
        return self

    @property
    def classes_(self) -> Any:
        if all(classes is None for classes in self._output_classes):
            raise AttributeError("A regression has no classes_.")
        return self._output_classes[0] if len(self._output_classes) == 1 else self._output_classes

    def predict(self, X: Any) -> np.ndarray:
        """Predicts each output.

        Args:
            X: Rows like those given to `fit`.

        Returns:
            An array with as many dimensions as `y` had. Its dtype is object if the outputs' dtypes differ.
        """
        columns = self._predict_columns(X)
        if self._is_1d:
            return columns[0]
        is_mixed = len({column.dtype.kind for column in columns}) > 1
        return np.stack([column.astype(object) if is_mixed else column for column in columns], axis=1)

    @available_if(lambda self: self._get_task_set() in (set(), {"classification"}))
    def predict_proba(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """Predicts the probability of each class. It exists unless an output is a regression.

        Args:
            X: Rows like those given to `fit`.

        Returns:
            Shape (rows, classes), in the order of `classes_`. With several outputs, a list of such arrays.
        """
        probabilities = []
        for y_score, column, classes in zip(
            self._call_model(X), self.card_.heads, self._output_classes, strict=True
        ):
            y_score = y_score.astype(float)
            y_score = np.hstack([1 - y_score, y_score]) if y_score.shape[1] == 1 else y_score
            y_score = y_score[:, [column.labels.index(label) for label in make_labels(classes)]]
            probabilities.append(y_score / y_score.sum(axis=1, keepdims=True))
        return probabilities[0] if len(probabilities) == 1 else probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Scores the predictions on the labeled rows.

        Args:
            X: Rows like those given to `fit`.
            y: Their targets.
            sample_weight: A weight for each row.

        Returns:
            The mean over the outputs of R² for a regression, and of the accuracy for classes.
        """
        scores, predictions = [], self._predict_columns(X)
        for (_, y_true), y_pred, classes in zip(
            to_frame(y).items(), predictions, self._output_classes, strict=True
        ):
            is_labeled = y_true.notna().to_numpy()
            weights = None if sample_weight is None else np.asarray(sample_weight)[is_labeled]
            y_true, y_pred = y_true[is_labeled].to_numpy(), y_pred[is_labeled]
            if classes is None:
                scores.append(r2_score(y_true, y_pred, sample_weight=weights))
            else:
                scores.append(
                    accuracy_score(y_true == y_pred, np.ones(len(y_true), bool), sample_weight=weights)
                )
        return float(np.mean(scores))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_output_classes")

    def __sklearn_tags__(self) -> Tags:
        tags, tasks = super().__sklearn_tags__(), self._get_task_set()
        tags.target_tags.required = tags.target_tags.multi_output = True
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = inputs.three_d_array = True
        if tasks == {"classification"}:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_label=True)
        elif tasks == {"regression"}:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _get_task_set(self) -> set[str]:
        """Empty while the task is "auto" and the estimator is not fitted."""
        if self.__sklearn_is_fitted__():
            return {"regression" if classes is None else "classification" for classes in self._output_classes}
        return set[str]([self.task] if isinstance(self.task, str) else self.task) - {"auto"}

    def _get_tasks(self, targets: pd.DataFrame) -> list[str]:
        count = len(targets.columns)
        tasks = [self.task] * count if isinstance(self.task, str) else list(self.task)
        if len(tasks) != count or not set(tasks) <= {"auto", "regression", "classification"}:
            raise InputError(
                "task: expected 'auto', 'regression', 'classification' or one of them for each of the"
                f" {count} outputs, but got {self.task!r}."
            )
        return [infer_task(targets.iloc[:, i]) if task == "auto" else task for i, task in enumerate(tasks)]

    def _to_table(self, X: Any, *, reset: bool) -> dict[str, Any]:
        """The input columns by name, with a default index."""
        if not isinstance(X, pd.DataFrame):
            X = to_array(X)
            if X.ndim < 2:
                raise InputError(f"Expected a 2D array for X, but got shape {X.shape}. Reshape your data.")
            X = X.astype(float) if X.dtype.kind in "biu" else X
        validate_data(self, X, reset=reset, skip_check_array=True)
        if X.ndim > 2:
            return {"x": X.astype(float) if X.dtype == object else X}
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(X.shape[1])])
        frame = pd.DataFrame(X).infer_objects().reset_index(drop=True)
        return {name: frame.iloc[:, index] for index, name in enumerate(names)}

    def _call_model(self, X: Any) -> list[np.ndarray]:
        check_is_fitted(self)
        return self._stored_model.predict(pack_table(self._to_table(X, reset=False)))

    def _predict_columns(self, X: Any) -> list[np.ndarray]:
        columns = []
        for y_score, column, classes in zip(
            self._call_model(X), self.card_.heads, self._output_classes, strict=True
        ):
            values = make_head(column).format_predictions(y_score)[0]
            is_numeric = classes is None
            columns.append(
                values.astype(float)
                if is_numeric
                else classes[pd.Index(make_labels(classes)).get_indexer(values)]
            )
        return columns
