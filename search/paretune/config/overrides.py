"""Edits to a space file's document: options from the command line or Python, and references to files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from paretune.config.data import DataConfig, is_url
from paretune.config.schema import SearchConfig
from paretune.config.validation import is_code_reference
from paretune.errors import InputError, suggest_spelling

Document = dict[str, Any]
References = list[tuple[Document, str]]  # each is a section and one of its keys
TablePaths = str | Path | Sequence[str | Path]

TABLE_KEYS = ("path", "test_path", "validation_path")
# An option replaces the other keys of its group, since the file's would contradict it.
_EXCLUSIVE_KEYS = [("trials", "time"), ("validation", "validation_path", "folds")]


def override_table(document: Document, table: TablePaths | None, key: str = "path") -> Document:
    """Replaces `data[key]` by paths relative to the working directory. None removes it."""
    replaced = {"path": ("path", "example", "sha256"), "validation_path": _EXCLUSIVE_KEYS[1]}.get(key, (key,))
    data = {name: value for name, value in _get_section(document, "data").items() if name not in replaced}
    if table is not None:
        paths = [str(path) for path in ([table] if isinstance(table, str | Path) else table)]
        paths = [path if is_url(path) else str(Path(path).expanduser().absolute()) for path in paths]
        data[key] = paths[0] if len(paths) == 1 else paths
    return document | {"data": data}


def override_options(document: Document, options: Mapping[str, Any]) -> Document:
    """Each option is a key of the section `data` or `search`. One that is None is ignored."""
    options = {key: value for key, value in options.items() if value is not None}
    replaced = {key for keys in _EXCLUSIVE_KEYS if options.keys() & keys for key in keys}
    sections = {
        name: {key: value for key, value in _get_section(document, name).items() if key not in replaced}
        for name in ("data", "search")
    }
    valid_keys = [*SearchConfig.model_fields, *DataConfig.model_fields]
    for key, value in options.items():
        if key not in valid_keys:
            raise InputError(f"There is no option {key!r}.{suggest_spelling(key, valid_keys)}")
        sections["search" if key in SearchConfig.model_fields else "data"][key] = value
    return document | sections


def get_table_references(document: Document) -> References:
    data = document.get("data", {})
    return [(data, key) for key in TABLE_KEYS if data.get(key) and not is_url(str(data[key]))]


def get_code_slots(document: Document) -> References:
    """The keys that can name a function of the user's."""
    heads = document["heads"].values() if isinstance(document.get("heads"), dict) else ()
    slots = [(head, key) for head in heads if isinstance(head, dict) for key in ("loss", "objective")]
    return [(document, "model"), (document, "train"), *slots]


def get_code_references(document: Document) -> References:
    return [
        (section, key) for section, key in get_code_slots(document) if is_code_reference(section.get(key))
    ]


def _get_section(document: Document, name: str) -> Document:
    section = document.get(name) or {}
    if name == "data" and isinstance(section, str | list):
        return {"path": section}
    if not isinstance(section, dict):
        raise InputError(f"{name}: got {section!r}, but it should be a section of keys and values.")
    return dict(section)
