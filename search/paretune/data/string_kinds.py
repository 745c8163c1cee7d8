"""Inference of whether a column of strings holds tags, free text or a category."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pyarrow as pa

from paretune.data.sources import find_tag_separator
from paretune.io import cells
from paretune.io.cells import normalize_label

_UNSPACED = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def infer_string_kind(sample: np.ndarray) -> Literal["tags", "text", "category"]:
    distinct = {normalize_label(value) for value in set(sample)}
    if _are_tags(sample, distinct):
        return "tags"
    word_count = _average_word_count(distinct)
    if word_count >= 8 and len(distinct) > 20:
        return "text"
    distinct_fraction = len(distinct) / len(sample)
    return (
        "text"
        if (word_count >= 3 and distinct_fraction > 0.3) or (word_count >= 1.8 and distinct_fraction > 0.7)
        else "category"
    )


def _are_tags(sample: np.ndarray, distinct: set[str]) -> bool:
    """Short items that recur in different combinations, unlike the parts of "Paris, France"."""
    separator = find_tag_separator(pa.chunked_array([sample], cells.TEXT))
    item_lists = [[item.strip() for item in value.split(separator) if item.strip()] for value in distinct]
    multiple = [items for items in item_lists if len(items) > 1]
    items = [item for items in item_lists for item in items]
    if not multiple or _average_word_count(items) > 3.5:
        return False
    if separator == "|":
        return len(multiple) >= 0.05 * len(item_lists)
    leading = {items[0] for items in item_lists if items}
    following = [item for items in multiple for item in items[1:]]
    return len(multiple) >= 0.2 * len(item_lists) and sum(item in leading for item in following) > 0.3 * len(
        following
    )


def _average_word_count(texts: Iterable[str]) -> float:
    """In scripts without spaces, two characters count as a word."""
    return float(np.mean([len(text.split()) + len(_UNSPACED.findall(text)) / 2 for text in texts]))
