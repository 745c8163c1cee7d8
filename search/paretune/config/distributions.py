"""An entry under `space`: a fixed value, a list of choices or a range, optionally with a condition."""

import math
import re
import reprlib
from collections.abc import Collection, Mapping
from functools import cache
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from paretune.config.trial_config import MAX_DEPTH, Depth, LossWeight, Scalar, TrainingConfig, Value, Width
from paretune.config.validation import Section, format_validation_error

# Keys whose values are lists of layer widths, and the width and depth keys that each one replaces.
LAYER_LIST_KEYS = {"trunk": ("trunk_width", "trunk_depth"), "branches": ("branch_width", "branch_depth")}
BUILT_IN_TYPES: dict[str, Any] = {
    "trunk_width": Width,
    "trunk_depth": Depth,
    "branch_width": Width,
    "branch_depth": Depth,
    **dict.fromkeys(LAYER_LIST_KEYS, Annotated[tuple[Width, ...], Field(max_length=MAX_DEPTH)]),
    "loss_weights": LossWeight,
    **{name: field.rebuild_annotation() for name, field in TrainingConfig.model_fields.items()},
}
_DEFAULT_GRID_SIZE = 5
_MAX_STEP_COUNT = 1_000_000

Condition = dict[str, list[Value]]  # for each parent key, the values under which the entry is active


class Range(Section):
    min: int | float
    max: int | float
    log: bool = False
    step: Annotated[int | float, Field(gt=0)] | None = None
    points: Annotated[int, Field(ge=2, le=10_000)] | None = None  # the number of evenly spaced values
    when: Condition | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min is {self.min}, but must not be above max, which is {self.max}.")
        if self.log and self.min <= 0:
            raise ValueError(f"min is {self.min}, but must be above 0 in a log range.")
        if self.step and (self.log or self.points):
            raise ValueError(f"give only one of step and {'log' if self.log else 'points'}.")
        if self.step and (self.max - self.min) / self.step > _MAX_STEP_COUNT:
            raise ValueError(f"step is {self.step}, which gives more than {_MAX_STEP_COUNT:,} values.")
        return self

    @property
    def is_integer(self) -> bool:
        return all(isinstance(number, int) for number in (self.min, self.max, self.step or 1))

    def get_grid(self) -> list[Value]:
        if self.step or (self.is_integer and self.points is None):
            step = self.step or 1
            count = math.floor((self.max - self.min) / step + 1e-9) + 1
            return [self.round_value(self.min + index * step) for index in range(count)]
        count = self.points or _DEFAULT_GRID_SIZE
        return list(
            dict.fromkeys(
                self._interpolate(self.min, self.max, index / (count - 1)) for index in range(count)
            )
        )

    def get_quantile(self, fraction: float) -> int | float:
        """With `fraction` uniform, the two bounds of a discrete range are as likely as their neighbours."""
        margin = 0.499 * (self.step or self.is_integer)
        return self._interpolate(self.min - margin, self.max + margin, fraction)

    def _interpolate(self, low: float, high: float, fraction: float) -> int | float:
        return self.round_value(low * (high / low) ** fraction if self.log else low + (high - low) * fraction)

    def round_value(self, value: float) -> int | float:
        """The nearest value that the range holds."""
        if self.step:
            last_index = math.floor((self.max - self.min) / self.step + 1e-9)
            value = self.min + self.step * min(round((value - self.min) / self.step), last_index)
        value = min(max(float(f"{value:.12g}"), self.min), self.max)
        return round(value) if self.is_integer else float(value)


class Choices(Section):
    """The long form of a list of choices, which can take a condition."""

    choices: list[Value]
    when: Condition | None = None


Distribution = Value | list[Value] | Range | Choices


def get_choices(distribution: Distribution) -> list[Value] | None:
    """The values of a categorical or fixed distribution, or None for a numeric range."""
    if isinstance(distribution, Range):
        is_categorical = distribution.points or distribution.min + (distribution.step or 0) > distribution.max
        return distribution.get_grid() if is_categorical or distribution.min == distribution.max else None
    if isinstance(distribution, Choices):
        return distribution.choices
    return distribution if isinstance(distribution, list) else [distribution]


def get_grid(distribution: Distribution) -> list[Value]:
    return distribution.get_grid() if isinstance(distribution, Range) else get_choices(distribution) or []


def get_condition(distribution: Distribution) -> Condition:
    return (distribution.when or {}) if isinstance(distribution, Range | Choices) else {}


def parse_distribution(key: str, entry: Any, typed_keys: Collection[str] = BUILT_IN_TYPES) -> Distribution:
    """Validates one entry. A key outside `typed_keys` is the user's own, and takes any type."""
    if isinstance(entry, Range | Choices):
        entry = entry.model_dump(exclude_none=True)
    try:
        if not isinstance(entry, dict):
            return _parse_choices(key, entry, typed_keys)
        condition = {"when": _parse_condition(key, entry["when"], typed_keys)} if "when" in entry else {}
        if "choices" in entry:
            choices = get_choices(_parse_choices(key, entry["choices"], typed_keys))
            return Choices.model_validate(entry | condition | {"choices": choices})
        bounds = {name: parse_value(key, entry[name], typed_keys) for name in ("min", "max") if name in entry}
        if invalid := [bound for bound in bounds.values() if isinstance(bound, str | bool | tuple)]:
            raise ValueError(f"{key}: got {invalid[0]!r}, but a range needs numbers. List the choices.")
        step = {"step": _infer_type(entry["step"])} if "step" in entry else {}
        distribution = Range.model_validate(entry | condition | bounds | step)
        parse_value(key, distribution.round_value(distribution.min + (distribution.step or 0)), typed_keys)
        return distribution
    except ValidationError as error:
        raise ValueError(format_validation_error(error, key)) from None


def parse_value(key: str, value: Any, typed_keys: Collection[str] = BUILT_IN_TYPES) -> Value:
    is_typed, is_list = key in typed_keys, isinstance(value, list | tuple)
    if is_list and not is_typed:
        return _get_validator(None).validate_python(tuple(map(_infer_type, value)))
    if isinstance(value, dict | None) or (is_list and key not in LAYER_LIST_KEYS):
        layer_key = next((name for name, keys in LAYER_LIST_KEYS.items() if key in keys and is_list), None)
        hint = f" Lists of layer widths go under `{layer_key}`." if layer_key else ""
        raise ValueError(f"{key}: got {reprlib.repr(value)}, but it should be a number or a string.{hint}")
    return _get_validator(key if is_typed else None).validate_python(
        value if is_typed else _infer_type(value)
    )


def _parse_choices(key: str, entry: Any, typed_keys: Collection[str]) -> Value | list[Value]:
    if not isinstance(entry, list | tuple):
        return parse_value(key, entry, typed_keys)
    if key in LAYER_LIST_KEYS and key in typed_keys and not any(isinstance(v, list | tuple) for v in entry):
        entry = [entry]  # a flat list is one fixed list of widths, as in a baseline
    if not entry:
        raise ValueError(f"{key}: the list is empty, but needs at least one choice.")
    return list(dict.fromkeys(parse_value(key, choice, typed_keys) for choice in entry))


def _parse_condition(key: str, condition: Any, typed_keys: Collection[str]) -> Condition:
    if not isinstance(condition, Mapping) or not condition:
        raise ValueError(f"{key}.when: got {reprlib.repr(condition)}, but it should be KEY: VALUE pairs.")
    return {
        str(parent): get_grid(_parse_choices(parent, values, typed_keys))
        for parent, values in condition.items()
    }


@cache
def _get_validator(key: str | None) -> TypeAdapter[Value]:
    return TypeAdapter(BUILT_IN_TYPES[key] if key else Value, config={"allow_inf_nan": False})


def _infer_type(value: Any) -> Scalar:
    """The YAML loader leaves scalars as strings. `007` stays a string."""
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", value):
        return int(value) if value.lstrip("-+").isdigit() else float(value)
    return {"true": True, "false": False}.get(value.lower(), value)
