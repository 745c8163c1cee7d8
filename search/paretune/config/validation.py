"""The base class of every section, and pydantic's errors reworded for someone who edits a space file."""

import re
import reprlib
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from paretune.errors import suggest_spelling

RENAMED_KEYS = {"patience": "worker_timeout", "trials_per_gpu": "workers_per_gpu"}
_CODE_REFERENCE = re.compile(r".+\.py:\w+")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, document: Any) -> Any:
        if isinstance(document, dict) and cls.model_config["extra"] == "forbid":
            for key in document:
                require_known("key", key, list(cls.model_fields))
        return document


def require_known(noun: str, name: str, valid_names: Collection[str]) -> None:
    if name in valid_names:
        return
    if name in RENAMED_KEYS and RENAMED_KEYS[name] in valid_names:
        raise ValueError(describe_renamed_key(name, RENAMED_KEYS[name]))
    raise ValueError(
        f"unknown {noun} {name!r}; expected one of {', '.join(valid_names)}.{suggest_spelling(name, valid_names)}"
    )


def describe_renamed_key(name: str, new_name: str) -> str:
    return f"{name!r} was renamed to {new_name!r}."


def is_code_reference(name: object) -> bool:
    """Whether `name` refers to a function of the user's, in the form `file.py:function`."""
    return isinstance(name, str) and _CODE_REFERENCE.fullmatch(name) is not None


def _require_code_reference(name: str) -> str:
    if not is_code_reference(name):
        raise ValueError(f"{name!r} must have the form file.py:function.")
    return name


CodeReference = Annotated[str, AfterValidator(_require_code_reference)]


def format_validation_error(error: ValidationError, *parent_keys: str) -> str:
    """One line for each error, with the key, the value, the rule and the nearest valid spelling."""
    return "\n".join(dict.fromkeys(_format_details(details, parent_keys) for details in error.errors()))


def _format_details(details: ErrorDetails, parent_keys: tuple[str, ...]) -> str:
    key = ".".join(str(part) for part in (*parent_keys, *details["loc"]))
    if details["type"] == "value_error":
        message = str(details["ctx"]["error"])
        starts_with_key = re.match(r"[\w.]+: ", message)
        return f"{key}{'.' if starts_with_key else ': '}{message}" if key else message
    if details["type"] == "missing":
        return f"{key}: this key is required."
    rule = re.sub(
        r"^\w+ (?=should)| or instance of \w+| after validation|, unable to parse.*", "", details["msg"]
    )
    rule = rule.replace("valid tuple", "list").replace("valid dictionary", "section of keys and values")
    spellings = re.findall(r"'([^']*)'", rule) if details["type"] == "literal_error" else []
    value = reprlib.repr(details["input"])
    return f"{key or 'the file'}: got {value}, but it {rule}.{suggest_spelling(value.strip("'"), spellings)}"
