"""One split of the dataset as arrays to train on. Every statistic is fitted on its training rows."""

from functools import cached_property

import numpy as np

from paretune.config.schema import Config
from paretune.config.trial_config import TrainingConfig
from paretune.data.dataset import Dataset, Split
from paretune.data.ops import NUMPY
from paretune.features.preprocessing import Preprocessing
from paretune.metrics.functions import METRICS, Outcome
from paretune.metrics.predictions import Predictions

_MAX_DUMMY_ROWS = 20_000


class FoldData:
    """`features`, `targets` and `weights` cover all non-test rows in order, and the `*_rows` index them.

    They are computed on each access: the trainer keeps them as tensors, and a cache here would be a second copy.
    """

    def __init__(
        self,
        dataset: Dataset,
        config: Config,
        split: Split,
        training_config: TrainingConfig,
        subset: np.ndarray | None = None,
    ) -> None:
        """With `subset`, some of the split's training rows, the arrays cover only those and the validation rows."""
        # A refit has no held-out rows. It is scored on some that it trains on, to show that it converged.
        scored_split = dataset.get_splits("finals")[0] if split == Split("refit") else split
        self._scored_rows, table_row_count = (
            dataset.get_validation_rows(scored_split),
            dataset.non_test_row_count,
        )
        if subset is not None:
            dataset = dataset.take_rows(np.union1d(subset, self._scored_rows))
        self._dataset, self._config = dataset, config
        self.training_rows = dataset.get_training_rows(split)
        self.validation_rows = dataset.get_validation_rows(scored_split)
        self._preprocessing = Preprocessing.fit(
            dataset,
            self.training_rows,
            training_config,
            table_row_count=table_row_count,
            standardize_arrays=config.model is None,
        )
        self.preprocessor, self.scalings = self._preprocessing.preprocessor, self._preprocessing.scalings
        self.initial_outputs = [
            head.fit_initial_output(*dataset.take_targets(head, self.training_rows)) for head in dataset.heads
        ]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the fitted preprocessing, to be stored with the weights that are trained on it."""
        return self._arrays

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return self._preprocessing.to_arrays()

    @property
    def features(self) -> dict[str, np.ndarray]:
        return self.preprocessor.transform(self._dataset.inputs, self._dataset.non_test_row_count)

    @property
    def targets(self) -> np.ndarray:
        dataset = self._dataset
        encoded = [
            head.encode_targets(dataset.targets[head.name][: dataset.non_test_row_count], scaling)
            for head, scaling in zip(dataset.heads, self.scalings, strict=True)
        ]
        return np.nan_to_num(np.hstack(encoded)).astype(np.float32)  # NaN times a weight of 0 is still NaN

    @property
    def weights(self) -> np.ndarray:
        """(rows, heads). Their mean over the training rows is 1, so missing labels do not shrink a head's loss."""
        dataset = self._dataset
        weights = np.zeros((dataset.non_test_row_count, len(dataset.heads)), np.float32)
        for index, head in enumerate(dataset.heads):
            rows = self.training_rows[dataset.get_label_mask(head, self.training_rows)]
            y_true, row_weights = dataset.take_targets(head, rows)
            row_weights = row_weights * head.compute_row_weights(y_true, self._config.heads[head.name])
            weights[rows, index] = row_weights * len(self.training_rows) / row_weights.sum()
        return weights

    @cached_property
    def validation_weights(self) -> np.ndarray:
        """(validation rows, heads). Each column sums to 1."""
        dataset, rows = self._dataset, self.validation_rows
        weights = np.stack(
            [dataset.get_label_mask(head, rows) * dataset.weights[rows] for head in dataset.heads], axis=1
        )
        return weights / weights.sum(axis=0)

    @cached_property
    def error_units(self) -> np.ndarray:
        """(heads,): the factor from the loop's error to the table's units."""
        powers = [2 if head.monitored_metric == "mse" else 1 for head in self._dataset.heads]
        return np.array([scaling.scale for scaling in self.scalings]) ** powers

    @cached_property
    def dummy_errors(self) -> np.ndarray:
        """(heads,): the best constant's error on the training rows, in the loop's units."""
        errors = []
        for head in self._dataset.heads:
            y_true, weights = self._dataset.take_targets(head, self.training_rows)
            sample = slice(None, None, len(y_true) // _MAX_DUMMY_ROWS + 1)
            y_true, weights = y_true[sample], weights[sample]
            constant = head.fit_constants(y_true, weights)[head.monitored_metric]
            outcome = Outcome(head, y_true, np.broadcast_to(constant, (len(y_true), head.units)))
            metric = METRICS[head.monitored_metric]
            score = metric.compute(outcome, weights)
            errors.append((1 - score if metric.maximize else score) or 1)
        return np.array(errors) / self.error_units

    def decode_outputs(self, outputs: np.ndarray) -> Predictions:
        """Decodes the network's outputs on the validation rows, (rows, all heads' units)."""
        heads = self._dataset.heads
        blocks = np.split(outputs, np.cumsum([head.units for head in heads])[:-1], axis=1)
        with np.errstate(all="ignore"):
            by_head = {
                head.name: head.decode_outputs(NUMPY, block, scaling)
                for head, block, scaling in zip(heads, blocks, self.scalings, strict=True)
            }
        return Predictions(self._scored_rows, by_head)
