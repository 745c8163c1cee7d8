"""The JSON documents of a run directory. A change here is a change of format: see `migrations`.

Scores are keyed "HEAD/METRIC", are in the user's units, and are absent where they are undefined.
"""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from paretune.config.columns import HeadColumn, InputColumn
from paretune.config.data import Dialect
from paretune.config.search_space import Params
from paretune.config.trial_config import TrialConfig
from paretune.pareto.objective import Metrics, Objective, Scores
from paretune.storage.migrations import FORMAT_VERSION, upgrade_card

ENSEMBLE = "ensemble"
DISTILLED_PREFIX = "distilled-"
MODEL_NAME_PATTERN = rf"^(\d+|{ENSEMBLE}|{DISTILLED_PREFIX}\d+)$"  # a trial's number, or a student's size

TrialState = Literal["complete", "stopped", "diverged", "failed"]
Outcome = Literal["better", "worse", "noise"]
ReferenceName = Literal["linear", "boosting"]


class RunSource(BaseModel):
    """The run whose trials a refit or a warm start repeats."""

    kind: Literal["refit", "warm_start"]
    name: str  # of its directory
    trials: list[int]  # its trial for each of the first `initial_params`; a baseline is not listed
    allows_ensemble: bool = True  # False for the refit of one trial, whose front is that one network
    model: str | None = None  # the name of the ensemble or distilled model, if that alone is refitted


class RunInfo(BaseModel):
    """run.json: the table's schema, and the values that are frozen at the first start."""

    format: int = FORMAT_VERSION
    name: str
    table: str  # or the script
    command: str  # reproduces the run, from the directory in which it was started
    versions: dict[str, str]
    row_counts: dict[Literal["all", "training", "validation", "test"], int]  # under k folds, of one fold
    split: str = ""  # a description
    inputs: list[InputColumn] = []
    heads: list[HeadColumn] = []
    ignored_columns: dict[str, str] = {}  # the reason for each
    id_columns: list[str] = []
    notes: list[str] = []
    dialect: Dialect = Dialect()
    objectives: list[Objective]  # the heads' in order, then the costs
    param_names: list[str] = []  # including the conditional ones, which a trial may lack
    script_metrics: list[str] = []  # the keys that a script must report
    initial_params: list[Params] = []
    source: RunSource | None = None
    user_config: dict[
        str, object
    ] = {}  # the space file before its defaults, flattened, to compare on a resume
    fingerprints: dict[str, str] = {}  # of the user's code, likewise

    @property
    def score_keys(self) -> list[str]:
        return [
            f"{head.name}/{metric}" for head in self.heads for metric in head.metrics
        ] + self.script_metrics


class TrialRecord(Metrics):
    number: int
    state: TrialState
    is_baseline: bool = False
    params: Params  # the hp/ columns
    trial_config: TrialConfig
    seed: int
    epochs: int = 0  # trained
    best_epoch: int = 0
    seconds: float = 0.0
    finished_at: float = 0.0  # seconds of searching, summed over resumes
    node: str = ""
    device: str = ""
    rung_errors: list[list[float]] = []
    error: str | None = None


class Difference(BaseModel):
    """This model's score minus another's on the same rows, with a standard error over rows and seeds."""

    value: float
    standard_error: float

    @property
    def is_clear(self) -> bool:
        return abs(self.value) > 2 * self.standard_error

    def classify(self, objective: Objective) -> Outcome:
        if not self.is_clear:
            return "noise"
        return "better" if (self.value > 0) == objective.maximize else "worse"


class NetworkSource(BaseModel):
    """How one network of a model was trained, which is enough to train it again."""

    model_config = ConfigDict(frozen=True)

    trial: int
    stage: Literal["search", "finals", "refit"] = "search"
    attempt: int = 0  # selects the seed
    teachers: tuple[NetworkSource, ...] = ()  # of a distilled network
    row_count: int = 0  # of the augmented rows that the teachers label


class Importance(BaseModel):
    """How much worse a head's objective is, in its own units, with one input column permuted."""

    importance: float
    standard_error: float


class PermutationImportance(BaseModel):
    held_out: Literal["test", "validation"]
    row_count: int
    heads: dict[str, dict[str, Importance]]  # by head, then by measured input, the most important first


class ScaleTerm(BaseModel):
    """One summand of the logarithm of an interval's scale, as a function of one cell of the row."""

    column: str
    is_output: bool = False  # whether the cell is a head's prediction, and not an input
    knots: list[float] = []  # of a number: `values` are interpolated between them, and constant outside
    label: str | None = None  # of a category: it gives `values[0]`
    values: list[float]
    default: float  # for a missing number, or any other label


class Coverage(BaseModel):
    fraction: float
    mean_width: float
    row_count: int


class IntervalModel(BaseModel):
    """One head's conformal calibration: see `selection.intervals`. The dicts are keyed by nominal level."""

    row_count: int  # of the validation rows
    quantiles: dict[float, float]  # of |residual| / scale, for the levels that `row_count` supports
    scale_terms: list[ScaleTerm]
    test_coverage: dict[float, Coverage] = {}


class ReferenceModel(BaseModel):
    """A scikit-learn model on the card's held-out rows, for the heads that it was fitted to in time."""

    scores: Scores = {}
    differences: dict[str, Difference] = {}
    max_training_rows: int | None = None  # set if it was fitted on a sample of the rows


class ModelCard(Metrics):
    """card.json: one exported model."""

    format: int = FORMAT_VERSION
    name: str = Field(pattern=MODEL_NAME_PATTERN)  # its directory under models/
    recommended: bool = False
    trials: list[int]  # the trial of each network in the model; for a distilled one, those of its teachers
    networks: list[TrialConfig]
    sources: list[NetworkSource] = []  # one that is listed twice has twice the weight; empty in format 1
    trained_on: str  # a description
    inputs: list[InputColumn]
    heads: list[HeadColumn]
    dialect: Dialect
    test: Scores = {}
    # Standard errors and differences are for the heads' objectives. Differences are
    # on the test rows if there are any, else on the validation rows.
    validation_standard_errors: Scores = {}
    test_standard_errors: Scores = {}
    seed_standard_errors: Scores = {}  # between trainings; empty without re-evaluation
    differences: dict[Literal["recommended", "baseline", "dummy"], dict[str, Difference]] = {}
    id_columns: list[str] = []  # of the training table, which `predict` copies to its output
    weight_column: str | None = None  # `data.weights`, by which the scores are weighted
    group_column: str | None = None  # `data.group`, by which the standard errors resample
    empty_is_no_labels: list[str] = []  # the multilabel heads with `empty: no_labels`
    test_without_outliers: Scores = {}  # of the heads whose test labels hold suspected outliers
    importance: PermutationImportance | None = None  # of the recommended model
    references: dict[ReferenceName, ReferenceModel] = {}  # likewise
    intervals: dict[str, IntervalModel] = {}  # by regression or score head; empty in format 1
    code: str | None = None  # the user's `model` reference, if the file may hold custom layers
    versions: dict[str, str] = {}
    usage: str = ""  # Python that uses the model without paretune

    @property
    def is_distilled(self) -> bool:
        return self.name.startswith(DISTILLED_PREFIX)


class ReferenceScores(BaseModel):
    """The scores of something to compare with, measured as the front's were."""

    validation: Scores
    test: Scores


class Front(BaseModel):
    """front.json: the exported models, single networks first."""

    trial_count: int  # of the trials that it was selected from
    is_final: bool  # False after an interruption
    is_reevaluated: bool
    models: list[ModelCard]
    dummy: ReferenceScores
    baseline: ReferenceScores | None = None
    notes: list[str] = []

    @property
    def recommended(self) -> ModelCard:
        return next(card for card in self.models if card.recommended)


class Curves(BaseModel):
    """One head's learning curves, at `Diagnostics.epochs`. The loss is on the standardised target."""

    metric: str
    training_loss: list[float]
    validation_loss: list[float]
    training_metric: list[float]
    validation_metric: list[float]


class PredictionSample(BaseModel):
    y_true: list[float]
    y_pred: list[float]


class Calibration(BaseModel):
    """For each bin of predicted probability: its mean, the observed frequency and the number of cases."""

    predicted: list[float]
    observed: list[float]
    counts: list[int]


class Diagnostics(BaseModel):
    """evidence.json, beside a model: what the report draws for it. All dicts are by head."""

    latency_ms: float | None = None  # a timing is not reproducible, so a card has it only as a cost or limit
    epochs: list[float] = []
    curves: dict[str, Curves] = {}  # from the search; for an ensemble, those of its first trial
    held_out: Literal["test", "validation"] = "test"
    training_pairs: dict[str, PredictionSample] = {}  # regression and score heads; a bounded sample of rows
    held_out_pairs: dict[str, PredictionSample] = {}
    # On the held-out rows, as [y_true][y_pred] in the order of the head's labels.
    # For a multilabel head, [true negatives, false positives, false negatives, true positives] by label.
    confusion: dict[str, list[list[int]]] = {}
    calibration: dict[str, Calibration] = {}  # on the held-out rows, for the heads that predict labels


def read_card(path: Path) -> ModelCard:
    """Raises OSError or ValueError unless `path` is a card.json of any format version."""
    document = json.loads(path.read_bytes())
    return ModelCard.model_validate(upgrade_card(document) if isinstance(document, dict) else document)
