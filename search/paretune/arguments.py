"""Turns the arguments of `run` and `init` into a validated `Config`, with the tables and code beside it."""

import functools
import inspect
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paretune.config.loading import parse_config, read_document
from paretune.config.overrides import TABLE_KEYS, get_code_slots, override_options, override_table
from paretune.config.schema import Config
from paretune.config.validation import RENAMED_KEYS, describe_renamed_key
from paretune.errors import InputError, suggest_spelling
from paretune.user_code import make_reference

# The arguments of `run` and `refit` that the command line has too. The others are keys of the space file.
_FLAGS = {
    *("targets", "data", "test_data", "trials", "time", "workers", "test", "seed", "sampler", "group"),
    *(
        "order_by",
        "split",
        "gpus",
        "workers_per_gpu",
        "log",
        "distill",
        "warm_start",
        "trial",
        "out",
        "allow_code",
    ),
    *("sheet", "delimiter", "decimal", "encoding", "header", "columns", "day_first"),
}
_TABLE_ARGUMENTS = {"data": "path", "test_data": "test_path", "validation_data": "validation_path"}


@dataclass
class ParsedArguments:
    config: Config
    base_directory: Path  # which the paths in `config` are relative to
    tables: dict[str, Any] = field(default_factory=dict)  # those in memory, by the key that they replace
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)  # plain ones, by reference


def parse_arguments(space: Any, arguments: Mapping[str, Any]) -> ParsedArguments:
    """`arguments` holds `targets`, the tables, and keys of `data` and `search`. None means not given."""
    options = {name: value for name, value in arguments.items() if value is not None}
    targets, base_directory = options.pop("targets", None), Path()
    tables = {key: options.pop(name) for name, key in _TABLE_ARGUMENTS.items() if name in options}
    tables |= {key: options.pop(key) for key in TABLE_KEYS if key in options and not is_paths(options[key])}
    for name in ("test", "validation"):  # a fraction, or the rows themselves
        if not isinstance(options.get(name, 0), int | float | str):
            tables[f"{name}_path"] = options.pop(name)
    if is_paths(space) and not isinstance(space, str | Path) and len(space) == 1:
        space = space[0]
    is_space_file = isinstance(space, str | Path) and Path(space).suffix.lower() in (".yaml", ".yml")
    if targets and (is_space_file or "path" in tables):
        raise InputError("--target goes with a table alone. A space file names its targets under `heads`.")
    if targets:
        document, tables["path"] = {"heads": [targets] if isinstance(targets, str) else targets}, space
    elif is_space_file:
        document, base_directory = read_document(Path(space)), Path(space).parent
    elif isinstance(space, Mapping) and space.keys() & {"heads", "train"}:
        document = dict(space)
    else:
        raise InputError("Give one space file (.yaml), or tables with a --target for each column to predict.")
    if document.get("train") and tables:
        raise InputError("A table does not go with `train`, which loads its own data.")
    for key, table in tables.items():
        document = override_table(document, table if is_paths(table) else None, key)
    document = override_options(document, options)
    functions = _extract_functions(document)
    in_memory = {key: table for key, table in tables.items() if not is_paths(table)}
    return ParsedArguments(parse_config(document), base_directory, in_memory, functions)


def is_paths(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return bool(items) and all(isinstance(item, str | Path) for item in items)


def to_list(values: Any) -> list[str]:
    return [values] if isinstance(values, str) else list(map(str, values or ()))


def format_command(space: Any, arguments: Mapping[str, Any], command: str = "run") -> str:
    """The command that repeats a call, or the Python call where the command line cannot express it."""
    from paretune.io.filesystems import redact_url

    def to_literal(name: str, value: Any) -> Any:
        if is_paths(value):
            return (
                redact_url(str(value))
                if isinstance(value, str | Path)
                else [to_literal(name, v) for v in value]
            )
        return value if isinstance(value, bool | int | float) else _Placeholder(name.upper())

    explicit_arguments = {
        name: to_literal(name, value) for name, value in arguments.items() if value is not None
    }
    first = to_literal("table" if "targets" in explicit_arguments else "space", space)
    if not explicit_arguments.keys() <= _FLAGS or any(
        isinstance(value, _Placeholder) for value in (first, *explicit_arguments.values())
    ):
        keywords = [f"{name}={value!r}" for name, value in explicit_arguments.items()]
        return f"paretune.{command}({', '.join([repr(first), *keywords])})"
    words = ["paretune", command, *to_list(first)]
    for name, value in explicit_arguments.items():
        flag = "target" if name == "targets" else name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{'' if value else 'no-'}{flag}")
        else:
            values: Sequence[Any] = [",".join(to_list(value))] if name == "columns" else value
            words += [
                word
                for item in (values if isinstance(values, list) else [values])
                for word in (f"--{flag}", str(item))
            ]
    return shlex.join(words)


def reject_unknown_keywords[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Replaces the TypeError for an unknown keyword by an InputError that gives the right one."""

    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
        names = inspect.signature(function).parameters
        for name in kwargs.keys() - names.keys():
            if name in RENAMED_KEYS:
                raise InputError(f"The option {describe_renamed_key(name, RENAMED_KEYS[name])}")
            raise InputError(f"There is no option {name!r}.{suggest_spelling(name, names)}")
        return function(*args, **kwargs)

    return call_function


@dataclass(frozen=True)
class _Placeholder:
    name: str

    def __repr__(self) -> str:
        return self.name


def _extract_functions(document: dict[str, Any]) -> dict[str, Callable[..., Any]]:
    """Replaces each plain function in `document` by a reference. The caller's own dicts stay unchanged."""
    if isinstance(heads := document.get("heads"), Mapping):
        document["heads"] = {
            name: dict(head) if isinstance(head, Mapping) else head for name, head in heads.items()
        }
    functions: dict[str, Callable[..., Any]] = {}
    for section, key in get_code_slots(document):
        if callable(section.get(key)):
            section[key] = make_reference(section[key], key, functions)
    return functions
