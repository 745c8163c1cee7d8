"""The sections of the space file."""

import graphlib
import re
import reprlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from paretune.config.constraint import COSTS, Constraint
from paretune.config.data import DataConfig
from paretune.config.distributions import (
    BUILT_IN_TYPES,
    LAYER_LIST_KEYS,
    get_choices,
    get_condition,
    parse_distribution,
    parse_value,
)
from paretune.config.trial_config import MAX_DEPTH, Layer, LossWeight, TrainingConfig
from paretune.config.validation import CodeReference, Section, is_code_reference, require_known

InputKind = Literal["number", "boolean", "category", "date", "tags", "text", "array", "ignore"]
HeadKind = Literal["regression", "binary", "score", "multiclass", "multilabel"]
HEAD_OVERRIDES = ("branch_width", "branch_depth", "branches", "loss_weights", "activation")
MAX_HEADS = 250  # with the costs, within the 255 objectives that moocore ranks
_CLASS_WEIGHTS = TypeAdapter(dict[str, LossWeight], config={"allow_inf_nan": False})


def _parse_duration(document: Any) -> Any:
    if not isinstance(document, str):
        return document
    part = r"(\d+\.?\d*)\s*(h|min|m|s|$)\s*"
    if not re.fullmatch(f"({part})+", document):
        raise ValueError(f"got {document!r}, but it should be a duration such as 90s, 5m or 1h30m.")
    return sum(
        float(count) * {"h": 3600, "m": 60}.get(unit[:1], 1) for count, unit in re.findall(part, document)
    )


Duration = Annotated[float, BeforeValidator(_parse_duration), Field(gt=0)]
Layers = Annotated[tuple[Layer, ...], Field(max_length=MAX_DEPTH)]
_ONE_OR_MORE = BeforeValidator(lambda document: [document] if isinstance(document, str) else document)


class HeadConfig(Section):
    kind: HeadKind | None = None
    loss: str | None = None
    objective: str | None = None
    direction: Literal["minimize", "maximize"] | None = None
    transform: Literal["none", "log"] = "none"
    output_activation: Literal["none", "relu", "sigmoid", "tanh"] = "none"
    outliers: Literal["mask", "keep"] = "mask"
    positive: str | None = None
    empty: Literal["missing", "no_labels"] = "missing"
    class_weights: Any = None
    branch_width: Any = None
    branch_depth: Any = None
    branches: Any = None
    loss_weights: Any = None
    activation: Any = None

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, document: Any) -> Any:
        if document is None or isinstance(document, str):
            return {"kind": document}
        if not isinstance(document, dict):
            return document
        return document | {
            key: parse_distribution(key, document[key])
            for key in HEAD_OVERRIDES
            if document.get(key) is not None
        }

    @field_validator("class_weights")
    @classmethod
    def _parse_class_weights(cls, document: Any) -> Any:
        if isinstance(document, dict):
            return _CLASS_WEIGHTS.validate_python({str(label): weight for label, weight in document.items()})
        if document not in (None, "balanced"):
            raise ValueError(f"got {document!r}, but it should be 'balanced' or a weight for each label.")
        return document

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for key, name, valid in (("loss", self.loss, LOSSES), ("objective", self.objective, METRICS)):
            if name is not None and not is_code_reference(name):
                require_known(key, name, valid)
        if is_code_reference(self.objective) and self.direction is None:
            raise ValueError("a custom objective needs direction: minimize or maximize.")
        if self.transform != "none" and self.output_activation != "none":
            raise ValueError("give only one of transform and output_activation.")
        return self


LOSSES = ("smooth_l1", "mse", "mae", "huber", "cross_entropy")
METRICS = ("mae", "rmse", "mse", "r2", "log_loss", "accuracy", "precision", "recall", "f1", "auc")


class BaselineConfig(TrainingConfig):
    """A fixed network. Further keys are hyperparameters of the user's custom model."""

    model_config = ConfigDict(extra="allow")

    trunk: Layers = ()
    branches: dict[str, Layers] = {}
    loss_weights: dict[str, LossWeight] = {}

    @model_validator(mode="before")
    @classmethod
    def _expand_widths(cls, document: Any) -> Any:
        if not isinstance(document, dict):
            return document

        def expand_layers(layers: Any) -> Any:
            if not isinstance(layers, list | tuple):
                return layers
            default = {"activation": parse_distribution("activation", document.get("activation", "relu"))}
            return [default | (layer if isinstance(layer, dict) else {"width": layer}) for layer in layers]

        branches = document.get("branches", {})
        if isinstance(branches, dict):
            branches = {str(head): expand_layers(layers) for head, layers in branches.items()}
        custom = {
            key: parse_value(key, document[key])
            for key in document.keys() - {*cls.model_fields, *BUILT_IN_TYPES}
        }
        return document | custom | {"trunk": expand_layers(document.get("trunk", ())), "branches": branches}


class SearchConfig(Section):
    sampler: Literal["tpe", "nsga2", "nsga3", "random", "grid", "custom"] = "tpe"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    early_stopping: bool = True
    finals: bool = True
    rows: Annotated[int, Field(ge=100)] | None = None  # training rows of a trial; by default, by the time
    distill: bool | None = None  # by default, if the space leaves the networks' shape open
    costs: Annotated[tuple[Literal["parameters", "latency_ms"], ...], _ONE_OR_MORE] = ()
    limits: Annotated[tuple[str, ...], _ONE_OR_MORE] = ()
    front_size: Annotated[int, Field(ge=1, le=1000)] = 20
    # The remaining keys are `BUDGET_KEYS`, which may differ when a run resumes.
    trials: PositiveInt | None = None
    time: Duration | None = None
    workers: PositiveInt | None = None
    gpus: Annotated[int, Field(ge=0)] | None = None
    workers_per_gpu: Annotated[int, Field(ge=1, le=64)] = 1
    stack: Annotated[int, Field(ge=1, le=1024)] | None = None
    worker_timeout: Duration = 90
    log: Annotated[tuple[Literal["tensorboard", "mlflow"], ...], _ONE_OR_MORE] = ()

    @field_validator("limits")
    @classmethod
    def _check_limits(cls, limits: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(Constraint.parse(text).text for text in limits)

    @property
    def constrained_metrics(self) -> list[str]:
        return [key for text in self.limits if (key := Constraint.parse(text).key) not in COSTS]

    @property
    def uses_latency(self) -> bool:
        return "latency_ms" in (*self.costs, *(Constraint.parse(text).key for text in self.limits))


BUDGET_KEYS = {"trials", "time", "workers", "gpus", "workers_per_gpu", "stack", "worker_timeout", "log"}


def _to_name_map(key: str, document: str | Sequence[Any]) -> dict[str, None]:
    names = [document] if isinstance(document, str) else document
    if invalid_names := [name for name in names if isinstance(name, dict | list | None)]:
        raise ValueError(
            f"{key}: got {reprlib.repr(invalid_names[0])} in a list, but a list holds only column names. "
            "For options, write `NAME: ...` without a dash."
        )
    return dict.fromkeys(map(str, names))


class Config(Section):
    """A space file. It has either `data` and `heads`, or `train` and `objectives`."""

    train: CodeReference | None = None
    objectives: Annotated[dict[str, Literal["minimize", "maximize"]], Field(max_length=MAX_HEADS)] = {}
    data: DataConfig = DataConfig()
    inputs: dict[str, InputKind | None] = {}
    other_columns: Literal["infer", "ignore"] = "infer"
    heads: Annotated[dict[str, HeadConfig], Field(max_length=MAX_HEADS)] = {}
    model: CodeReference | None = None
    space: dict[str, Any] = {}
    baseline: Any = None  # a `BaselineConfig`, or with `train` a value for each key
    search: SearchConfig = SearchConfig()

    @model_validator(mode="before")
    @classmethod
    def _expand_short_forms(cls, document: Any) -> Any:
        if not isinstance(document, dict):
            return document
        document = {key: section for key, section in document.items() if section is not None}
        if isinstance(document.get("data"), str | list):
            document["data"] = {"path": document["data"]}
        if isinstance(document.get("inputs"), str | list | tuple):
            document.setdefault("other_columns", "ignore")
        for key in ("inputs", "heads"):
            if isinstance(document.get(key), str | list | tuple):
                document[key] = _to_name_map(key, document[key])
        return document

    @field_validator("space")
    @classmethod
    def _parse_space(cls, space: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        typed_keys = _get_typed_keys(info.data.get("train"), info.data.get("model"))
        return {key: parse_distribution(key, entry, typed_keys) for key, entry in space.items()}

    @field_validator("baseline")
    @classmethod
    def _parse_baseline(cls, baseline: Any, info: ValidationInfo) -> Any:
        if info.data.get("train") and isinstance(baseline, dict):
            return {key: parse_value(key, value, ()) for key, value in baseline.items()}
        return BaselineConfig.model_validate(baseline)

    @model_validator(mode="after")
    def _check_sections(self) -> Self:
        if self.train:
            self._check_script_sections()
        else:
            self._check_table_sections()
        if self.search.distill and (self.train or self.model or not self.search.finals):
            raise ValueError("search.distill: true needs the built-in network and search.finals.")
        if self.search.rows and (self.train or not self.search.finals):
            raise ValueError("search.rows needs a table and search.finals, which trains on all rows.")
        self._check_conditions()
        return self

    def _check_script_sections(self) -> None:
        if not self.objectives:
            raise ValueError("objectives: this key is required with `train`.")
        for key in TABLE_SECTIONS:
            if getattr(self, key) != Config.model_fields[key].default:
                raise ValueError(f"{key}: this key does not go with `train`, which loads its own data.")
        if costs := [name for name in self.objectives if name in COSTS]:
            raise ValueError(f"objectives: {costs[0]!r} is a cost. List it under search.costs.")
        if self.search.uses_latency:
            raise ValueError("search: latency_ms is not measured with `train`. Report it as an objective.")
        for key in self.baseline or ():
            require_known("key under baseline:", key, list(self.space))

    def _check_table_sections(self) -> None:
        if not self.heads:
            raise ValueError("heads: this key is required, unless `train` names a script.")
        if self.objectives:
            raise ValueError("objectives: this key goes with `train`. Give each head its `objective`.")
        custom_keys = [key for key in self.space if key not in self.typed_keys]
        for key in custom_keys if self.model is None else ():
            require_known("key under space:", key, self.typed_keys)
        baseline = self.baseline or BaselineConfig()
        for key in baseline.model_extra or ():
            require_known("key under baseline:", key, [*BaselineConfig.model_fields, *custom_keys])
        for head in (*baseline.branches, *baseline.loss_weights):
            require_known("head under baseline:", head, list(self.heads))
        shared_keys = self.space.keys() & self.typed_keys
        for head_keys in (head.model_dump(exclude_none=True).keys() for head in self.heads.values()):
            for key, replaced_keys in LAYER_LIST_KEYS.items():
                is_listed_for_all = key in shared_keys
                conflicts = set(replaced_keys) & (head_keys | shared_keys if is_listed_for_all else head_keys)
                if conflicts and (is_listed_for_all or key in head_keys):
                    raise ValueError(f"give only one of {key} and {min(conflicts)}.")

    def _check_conditions(self) -> None:
        overrides = [(key, getattr(head, key)) for head in self.heads.values() for key in HEAD_OVERRIDES]
        parents = [key for key in self.space if key not in self.per_head_keys]
        for key, entry in (*self.space.items(), *overrides):
            for parent, values in get_condition(entry).items():
                require_known(f"key under {key}.when:", parent, parents)
                choices = get_choices(self.space[parent])
                if choices is None and not (self.space[parent].is_integer or self.space[parent].step):
                    raise ValueError(
                        f"space.{key}.when: {parent} is a continuous range, but must be discrete."
                    )
                for value in set(values) - set(choices or self.space[parent].get_grid()):
                    raise ValueError(f"space.{key}.when: {parent} never takes the value {value!r}.")
        try:
            graphlib.TopologicalSorter({key: get_condition(e) for key, e in self.space.items()}).prepare()
        except graphlib.CycleError as error:
            raise ValueError(
                f"space: the conditions of {', '.join(error.args[1][1:])} form a cycle."
            ) from None

    @property
    def typed_keys(self) -> list[str]:
        """The keys under `space` that paretune interprets."""
        return _get_typed_keys(self.train, self.model)

    @property
    def per_head_keys(self) -> list[str]:
        return [key for key in HEAD_OVERRIDES if key != "activation" and key in self.typed_keys]

    @property
    def code_references(self) -> list[str]:
        head_functions = [name for head in self.heads.values() for name in (head.loss, head.objective)]
        return [
            name for name in (self.train, self.model, *head_functions) if name and is_code_reference(name)
        ]


class ResolvedConfig(Config):
    """A `Config` once the table is known: the kinds, the split and the default space are filled in."""


TABLE_SECTIONS = ("data", "inputs", "other_columns", "heads", "model")


def _get_typed_keys(train: str | None, model: str | None) -> list[str]:
    return [] if train else [key for key in BUILT_IN_TYPES if not (model and key in LAYER_LIST_KEYS)]
