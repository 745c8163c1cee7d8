"""The students' sizes and training schedules, for a given amount of time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from paretune.config.constraint import Constraint
from paretune.config.trial_config import Layer, TrialConfig
from paretune.data.dataset import Dataset, Split
from paretune.data.inputs import make_input
from paretune.features.preprocessor import FeatureShapes, Preprocessor

_SIZES = (2_900, 45_000, 11_000, 700, 200)  # in parameters, the most important first
_MIN_SIZE_RATIO = 1.5  # between two students
_DEPTH = 3
_MIN_WIDTH, _MAX_WIDTH = 4, 192
_MIN_ENCODED_WIDTH = 16  # a narrower student gets one feature for each number
_MIN_RELU_WIDTH = 20  # a narrower layer cannot spare the units that die
_MAX_SAMPLED_ROWS = 5000
_BATCH_SIZE = 128
_LEARNING_RATE = 0.015
_WEIGHT_DECAY, _TEXT_WEIGHT_DECAY = 0.05, 0.3
_MIN_STEP_COUNT, _MAX_STEP_COUNT = 400, 8000
_EPOCH_COUNT = 8
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 4096, 100_000
_MAX_CELL_COUNT = 20_000_000  # of augmented inputs and soft targets
_MAX_LABELING_FRACTION = 0.35  # of the time
_STEP_OVERHEAD_SECONDS = 1.3e-4
_FLOPS_PER_SECOND = 5e10
_TEXT_STEP_SECONDS, _TEXT_ROW_SECONDS = 6e-4, 5e-5  # for each text column
_CELL_SECONDS = 3e-7  # to augment and encode
_SETUP_SECONDS = 0.05


@dataclass(frozen=True)
class Student:
    trial_config: TrialConfig
    parameters: int  # an estimate


@dataclass(frozen=True)
class StudentPlan:
    row_count: int  # of augmented rows for each split
    trial_configs: list[TrialConfig]
    labeling_seconds: float  # for one split, on a nominal core
    seconds: list[float]  # of each student, likewise


def design_students(
    dataset: Dataset, teacher: TrialConfig, max_parameters: float, constraints: Sequence[Constraint]
) -> list[Student]:
    """One for each size that the table allows and that is below `max_parameters`, the most important first."""
    rows = dataset.get_training_rows(Split("refit"))
    sample = dataset.take_inputs(rows[:: len(rows) // _MAX_SAMPLED_ROWS + 1])
    columns = [column for column in dataset.input_columns if not make_input(column).is_text]
    has_text, unit_count = len(columns) < len(dataset.input_columns), sum(h.units for h in dataset.heads)
    base = teacher.model_copy(
        update={
            "branches": ((),) * len(dataset.heads),
            "optimizer": "adam",
            "schedule": "cosine",
            "learning_rate": _LEARNING_RATE,
            "weight_decay": _TEXT_WEIGHT_DECAY if has_text else _WEIGHT_DECAY,
            "dropout": 0.0,
            "batch_size": _BATCH_SIZE,
            "loss_balance": "fixed",
            "loss_weights": (1 / len(dataset.heads),) * len(dataset.heads),
            "text_encoder": "tfidf",
        }
    )

    @cache
    def get_shapes(encoding: str) -> FeatureShapes:
        return Preprocessor.fit(
            columns, sample, base.model_copy(update={"numeric_encoding": encoding})
        ).shapes

    def make_student(size: int, encoding: str, width: int) -> Student:
        shapes, embedding_width = get_shapes(encoding), min(max(width // 4, 1), 16)
        if has_text:  # more tokens gain more than a wider embedding does
            embedding_width = min(max(round(math.sqrt(unit_count)), _MIN_WIDTH), width)
        vocabulary = max(int(0.8 * size / embedding_width), 1) if has_text else teacher.vocabulary
        input_width = shapes.dense + sum(math.prod(shape) for _, shape in shapes.arrays)
        input_width += (len(shapes.tokens) + has_text) * embedding_width
        token_count = sum(tokens.vocabulary_size for tokens in shapes.tokens) + has_text * (vocabulary + 1)
        parameters = token_count * embedding_width + (input_width + 1) * width
        parameters += (_DEPTH - 1) * (width + 1) * width + (width + 1) * unit_count
        update: dict[str, object] = {
            "numeric_encoding": encoding,
            "embedding_width": embedding_width,
            "vocabulary": vocabulary,
        }
        layer = Layer(width=width, activation="relu" if width >= _MIN_RELU_WIDTH else "silu")
        update |= {"activation": layer.activation, "trunk": (layer,) * _DEPTH}
        return Student(base.model_copy(update=update), parameters)

    def fit_size(size: int) -> Student:
        """The widest student of at most `size` parameters, or else the narrowest."""
        for encoding, min_width in ((teacher.numeric_encoding, _MIN_ENCODED_WIDTH), ("robust", _MIN_WIDTH)):
            for width in range(_MAX_WIDTH // (6 if has_text else 1), min_width - 1, -1):
                if (student := make_student(size, encoding, width)).parameters <= size:
                    return student
        return student

    return _select_sizes(fit_size, max_parameters, constraints)


def _select_sizes(
    fit_size: Callable[[int], Student], max_parameters: float, constraints: Sequence[Constraint]
) -> list[Student]:
    limits = [constraint for constraint in constraints if constraint.key == "parameters"]
    students: list[Student] = []
    for student in map(fit_size, [*(int(0.97 * limit.bound) for limit in limits), *_SIZES]):
        size = student.parameters
        is_distinct = all(abs(math.log(size / s.parameters)) > math.log(_MIN_SIZE_RATIO) for s in students)
        is_feasible = all(limit.get_violation({"parameters": size}) <= 0 for limit in limits)
        if is_distinct and is_feasible and size * _MIN_SIZE_RATIO < max_parameters:
            students.append(student)
    return students


def plan_training(
    dataset: Dataset, students: Sequence[Student], teacher_parameters: float, seconds: float
) -> StudentPlan:
    """Equal step counts that take about `seconds` of a nominal core for each split, within fixed bounds."""
    text_count, real_row_count = _count_texts(dataset), dataset.non_test_row_count
    cell_count = sum(math.prod(column.shape) for column in dataset.input_columns)
    encoding_seconds = _CELL_SECONDS * cell_count + _TEXT_ROW_SECONDS * text_count  # for one row
    # An embedding is looked up, so a text network's parameters overstate its arithmetic.
    teacher_seconds = 2 * encoding_seconds + (0 if text_count else 2 * teacher_parameters / _FLOPS_PER_SECOND)
    step_seconds = [estimate_step_seconds(dataset, s.parameters, _BATCH_SIZE) for s in students]
    # Each student's preprocessing is fitted to the real rows, and encodes them and the augmented ones.
    setup_seconds = _SETUP_SECONDS + encoding_seconds * real_row_count * (3 if text_count else 1)
    row_seconds = teacher_seconds + encoding_seconds * len(students)
    seconds = max(seconds - setup_seconds * len(students), _MIN_STEP_COUNT * sum(step_seconds))

    def count_steps(seconds: float) -> float:
        return min(max(seconds / sum(step_seconds), _MIN_STEP_COUNT), _MAX_STEP_COUNT)

    row_count = min(
        max(count_steps(seconds) * _BATCH_SIZE / _EPOCH_COUNT, 2 * real_row_count),
        max(_MAX_LABELING_FRACTION * seconds / row_seconds, _MIN_ROW_COUNT),
        _MAX_CELL_COUNT / (cell_count + sum(head.units for head in dataset.heads)),
        _MAX_ROW_COUNT,
    )
    steps_per_epoch = math.ceil(row_count / _BATCH_SIZE)
    epochs = max(round(count_steps(seconds - row_count * row_seconds) / steps_per_epoch), 1)
    setup_seconds += row_count * encoding_seconds
    return StudentPlan(
        steps_per_epoch * _BATCH_SIZE,
        [student.trial_config.model_copy(update={"epochs": epochs}) for student in students],
        row_count * teacher_seconds,
        [setup_seconds + epochs * steps_per_epoch * seconds for seconds in step_seconds],
    )


def estimate_step_seconds(dataset: Dataset, parameters: int, batch_size: int) -> float:
    """On a nominal core. It depends on no clock, so that a run without `--time` repeats its results."""
    if text_count := _count_texts(dataset):
        return text_count * _TEXT_STEP_SECONDS + parameters * 1e-9
    return _STEP_OVERHEAD_SECONDS + 6 * parameters * (batch_size + 32) / _FLOPS_PER_SECOND


def _count_texts(dataset: Dataset) -> int:
    return sum(make_input(column).is_text for column in dataset.input_columns)
