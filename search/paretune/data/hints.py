"""Fragments of notes and error messages that several checks share."""

from collections.abc import Sequence
from typing import Any

from paretune.config.loading import to_yaml_line

WARNING = "Warning: "  # starts a note that undermines the scores; the report shows these first
RANDOM_SPLIT_HINT = " For a random split, give `data: {split: random}`."
_MAX_LISTED = 5


def format_setting(section: str, key: str, value: Any) -> str:
    """One entry of the space file, as YAML that can be pasted into it."""
    return f"`{section}: {to_yaml_line({key: value})}`"


def format_missing_setting(column: str, codes: Sequence[str]) -> str:
    return format_setting("data", "missing", {column: list(codes)})


def format_list(values: Sequence[str]) -> str:
    others = f" and {len(values) - _MAX_LISTED:,} more" if len(values) > _MAX_LISTED else ""
    return ", ".join(repr(value[:60]) for value in values[:_MAX_LISTED]) + others
