"""The size of a table, and what training on it costs on one core of about 60 GFLOPS."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paretune.config.schema import Config
from paretune.config.trial_config import TrainingConfig, TrialConfig
from paretune.data.dataset import Dataset, Split
from paretune.data.inputs import make_input
from paretune.features.preprocessor import Preprocessor

_EMBEDDING_WEIGHT_COUNT = 100_000
_MIN_TABLE_ROWS, _MIN_SUBSET_ROWS = 50_000, 10_000
# A mean trial's part of the time. Below the minimum a subset is needless, and above the maximum there would
# be no time to train on all rows afterwards.
_MIN_TRIAL_FRACTION, _MAX_TRIAL_FRACTION = 0.04, 0.3
_TARGET_TRIAL_FRACTION = 0.012


@dataclass(frozen=True)
class ProblemSize:
    training_row_count: int
    feature_count: int  # dense features, under the default encoding
    has_numbers: bool
    text_count: int
    embedding_count: int  # token inputs, including the texts
    head_count: int
    fold_count: int
    seconds: float  # of the whole command
    unit_count: int = 0  # of all heads

    def estimate_step_seconds(self, dense_weight_count: int, batch_size: int) -> float:
        if self.text_count:
            return self.text_count * (1e-3 + batch_size * 5e-6)
        weight_count = dense_weight_count + self.embedding_count * _EMBEDDING_WEIGHT_COUNT
        return 4e-5 + weight_count * (batch_size * 1.0e-10 + 1e-9)

    def estimate_trial_seconds(self, trial: TrialConfig) -> float:
        weight_count = trial.count_dense_weights(self.feature_count, self.unit_count)
        step_count = trial.epochs * math.ceil(self.training_row_count / trial.batch_size) * self.fold_count
        return step_count * self.estimate_step_seconds(weight_count, trial.batch_size)


def measure_problem(dataset: Dataset, seconds: float) -> ProblemSize:
    rows = dataset.get_training_rows(Split("search"))
    columns = [column for column in dataset.input_columns if not make_input(column).is_text]
    text_count = len(dataset.input_columns) - len(columns)
    sample = dataset.take_inputs(rows[:: len(rows) // 5000 + 1])
    config = TrainingConfig(numeric_encoding="piecewise")
    shapes = Preprocessor.fit(columns, sample, config, dataset.non_test_row_count).shapes
    return ProblemSize(
        training_row_count=len(rows),
        feature_count=shapes.dense + sum(int(np.prod(shape)) for _, shape in shapes.arrays),
        has_numbers=any(make_input(column).is_continuous for column in columns),
        text_count=text_count,
        embedding_count=text_count + len(shapes.tokens),
        head_count=len(dataset.heads),
        fold_count=len(dataset.get_splits("search")),
        seconds=seconds,
        unit_count=sum(head.units for head in dataset.heads),
    )


def choose_search_row_count(config: Config, size: ProblemSize, trials: Sequence[TrialConfig]) -> int | None:
    """The default of `search.rows`, given typical `trials`. None stands for all rows."""
    search = config.search
    is_timed = search.time is not None or search.trials is None
    # A baseline that saw fewer rows than the models would overstate their gain.
    if not (is_timed and search.finals) or config.baseline or size.training_row_count < _MIN_TABLE_ROWS:
        return None
    fraction = np.mean([size.estimate_trial_seconds(trial) for trial in trials]) / size.seconds
    if not _MIN_TRIAL_FRACTION < fraction < _MAX_TRIAL_FRACTION:
        return None
    row_count = size.training_row_count * _TARGET_TRIAL_FRACTION / fraction
    return max(int(float(f"{row_count:.2g}")), _MIN_SUBSET_ROWS)
