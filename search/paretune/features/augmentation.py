"""The rows on which a student trains: perturbed copies of one split's training rows, labelled by a teacher.

The perturbation is AutoGluon's (Fakoor et al., 2020). Unlike there, discrete numbers get no noise, and
texts exchange words.
"""

import hashlib
import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paretune.config.schema import Config
from paretune.config.trial_config import TrainingConfig
from paretune.data.dataset import Dataset, Split
from paretune.data.inputs import make_input
from paretune.features.fold_data import FoldData
from paretune.features.preprocessor import Preprocessor

_SWAP_FRACTION = 0.1  # of the cells
_MAX_SPLICE_FRACTION = 0.5  # of a text's words
_NOISE_SCALE = 0.1  # in interquartile ranges
_MAX_DISCRETE_VALUES = 24
_MAX_FITTING_ROWS = 100_000  # for the preprocessing
_CANDIDATE_TOKEN_COUNT = 60_000
_MAX_RANKING_ROWS = 10_000
_TOKEN_PRIOR_COUNT = 5  # added to a token's rows, so that a rare one needs a stronger effect


@dataclass(frozen=True, eq=False)
class SoftTargets:
    """A teacher's `y_score` for each row of `augment_rows`, by head."""

    by_head: dict[str, np.ndarray]

    @property
    def row_count(self) -> int:
        return len(next(iter(self.by_head.values())))

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(values.tobytes() for values in self.by_head.values())).digest()


def augment_rows(dataset: Dataset, split: Split, row_count: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns the row that each of `row_count` copies is made from, and the copies' inputs.

    Only training rows of `split` are read. The first copy of each is unchanged, unless that exceeds half of all.
    """
    rng = np.random.default_rng([split.fold, row_count])
    training_rows = rng.permutation(dataset.get_training_rows(split))
    rows, unchanged_count = np.resize(training_rows, row_count), min(len(training_rows), row_count // 2)
    inputs = {}
    for column in dataset.input_columns:
        sources = rows.copy()
        swapped = unchanged_count + np.flatnonzero(rng.random(row_count - unchanged_count) < _SWAP_FRACTION)
        sources[swapped] = rng.choice(training_rows, len(swapped))
        inputs[column.name] = values = dataset.inputs[column.name][sources]
        if make_input(column).is_numeric:
            _add_noise(values[unchanged_count:], values[:unchanged_count], rng)
        elif make_input(column).is_text:
            _splice_texts(values[unchanged_count:, 0], values[:unchanged_count, 0], rng)
    return rows, inputs


def _splice_texts(texts: np.ndarray, sample: np.ndarray, rng: np.random.Generator) -> None:
    """In place: each text keeps some of its words, and gains some from a text of `sample`."""

    def take_words(text: str, fraction: float) -> list[str]:
        words = text.split()
        return list(itertools.compress(words, rng.random(len(words)) < fraction))

    for index, other in enumerate(rng.choice(sample, len(texts))):
        fraction = rng.uniform(0, _MAX_SPLICE_FRACTION)
        texts[index] = " ".join(take_words(texts[index], 1 - fraction) + take_words(other, fraction))


def _add_noise(values: np.ndarray, sample: np.ndarray, rng: np.random.Generator) -> None:
    """In place, and within the range of `sample`."""
    sample = sample[~np.isnan(sample)]
    if len(np.unique(sample)) > _MAX_DISCRETE_VALUES:
        minimum, low, high, maximum = np.quantile(sample, [0, 0.25, 0.75, 1])
        values[:] = (values + rng.normal(0, _NOISE_SCALE * (high - low), values.shape)).clip(minimum, maximum)


class StudentFoldData(FoldData):
    """The augmented rows follow the dataset's non-test rows, and are the only ones that are trained on.

    Targets have the shape of `y_score`. Class weights do not apply, since the teacher's probabilities hold them.
    """

    def __init__(
        self,
        dataset: Dataset,
        config: Config,
        split: Split,
        training_config: TrainingConfig,
        soft_targets: SoftTargets,
    ) -> None:
        candidate_config = training_config.model_copy(update={"vocabulary": _CANDIDATE_TOKEN_COUNT})
        rows = dataset.get_training_rows(split)
        subset = dataset.sample_rows(rows, _MAX_FITTING_ROWS) if len(rows) > _MAX_FITTING_ROWS else None
        super().__init__(dataset, config, split, candidate_config, subset)
        self._whole_dataset, self._soft_targets, self._split = dataset, soft_targets, split
        if any(make_input(column).is_text for column in dataset.input_columns):
            self.preprocessor = self._select_vocabulary(training_config.vocabulary)
            self._preprocessing = replace(self._preprocessing, preprocessor=self.preprocessor)
        self.training_rows = self._dataset.non_test_row_count + np.arange(soft_targets.row_count)

    def _select_vocabulary(self, size: int) -> Preprocessor:
        """Keeps the tokens that explain most of the teacher's predictions. The most frequent ones explain little."""
        row_count = min(len(self.training_rows), self._soft_targets.row_count, _MAX_RANKING_ROWS)
        features = self.preprocessor.transform(self._augmented[1], row_count)
        ids = features[f"ids/{len(self.preprocessor.shapes.tokens) - 1}"]  # the texts' shared bag comes last
        state, (rows, positions) = self.preprocessor.get_state(), np.nonzero(ids)
        text, tokens = state["texts"][0], ids[rows, positions] - 1
        scores = np.zeros(len(text["vocabulary"]))
        for y_score in self._soft_targets.by_head.values():
            centered = y_score[:row_count] - y_score[:row_count].mean(axis=0)
            for values in centered.T / (np.linalg.norm(centered) or 1):
                scores += np.bincount(tokens, values[rows], len(scores)) ** 2
        scores /= np.bincount(tokens, minlength=len(scores)) + _TOKEN_PRIOR_COUNT
        selected = np.argsort(-scores, kind="stable")[:size]
        text |= {"vocabulary": text["vocabulary"][selected], "idf": text["idf"][np.append(0, selected + 1)]}
        return Preprocessor.from_state(self._dataset.input_columns, state)

    @cached_property
    def _augmented(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return augment_rows(self._whole_dataset, self._split, self._soft_targets.row_count)

    @property
    def features(self) -> dict[str, np.ndarray]:
        augmented = self.preprocessor.transform(self._augmented[1], self._soft_targets.row_count)
        return {name: np.concatenate([values, augmented[name]]) for name, values in super().features.items()}

    @property
    def targets(self) -> np.ndarray:
        dataset, encoded = self._dataset, []
        for head, scaling in zip(dataset.heads, self.scalings, strict=True):
            y_true = head.expand_targets(dataset.targets[head.name][: dataset.non_test_row_count])
            y_score = np.concatenate([y_true, self._soft_targets.by_head[head.name]])
            encoded.append(head.encode_targets(y_score, scaling))
        return np.nan_to_num(np.hstack(encoded)).astype(np.float32)

    @property
    def weights(self) -> np.ndarray:
        row_weights = self._whole_dataset.weights[self._augmented[0]]
        padded = np.append(np.zeros(self._dataset.non_test_row_count), row_weights / row_weights.mean())
        return np.repeat(padded[:, None], len(self._dataset.heads), axis=1).astype(np.float32)

    @cached_property
    def dummy_errors(self) -> np.ndarray:
        """A student keeps its last epoch, so these select nothing."""
        return np.ones(len(self._dataset.heads))
