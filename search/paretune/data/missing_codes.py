"""Detection of values that stand for a missing one: sentinels such as -999, and labels such as NA."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from paretune.data.hints import format_list, format_missing_setting, format_setting
from paretune.data.sources import Columns
from paretune.io import notation

_NINES = re.compile(r"-9|-?(9+[6-9]|99+\.9+|999\.25|8{3,}|7{3,})")
_INTEGER_LIMITS = {2.0**bits - offset for bits in (15, 16, 31, 32) for offset in (0, 1)} - {2.0**16, 2.0**32}
_ROUND_NEGATIVE = re.compile(r"-[1-9]0*")
_MAX_CODES_PER_END = 4  # surveys use runs such as -7, -8 and -9
_NEIGHBOR_COUNT = 5
_LABEL_MARKERS = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "?"}
_REGIONS = {"eu", "emea", "apac", "latam", "sa", "asia", "europe", "row"}  # beside these, NA is North America


def detect_sentinels(table: Columns, names: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Returns the sentinel codes of the numeric columns `names`, and a note for each code."""
    confirmed: dict[str, dict[float, int]] = {}
    possible: dict[str, dict[float, int]] = {}
    for name in filter(table.detects_missing_codes, names):
        confirmed[name], possible[name] = find_sentinels(table.read_numbers(name))
    # A long code that is confirmed in one column needs less evidence in the others.
    shared_codes = {code for codes in confirmed.values() for code in codes if code <= -99 or code >= 999}
    counts_by_code: dict[str, dict[str, int]] = defaultdict(dict)
    codes_by_column: dict[str, list[str]] = defaultdict(list)
    for name, codes in confirmed.items():
        for code, count in (codes | {c: n for c, n in possible[name].items() if c in shared_codes}).items():
            counts_by_code[_format_code(code)][name] = count
            codes_by_column[name].append(_format_code(code))
    return codes_by_column, [_describe_sentinel(code, counts) for code, counts in counts_by_code.items()]


def find_sentinels(values: np.ndarray) -> tuple[dict[float, int], dict[float, int]]:
    """Returns the cell counts of the codes that are confirmed, and of those that are only possible.

    A sentinel is a conventional code at one end of the range, apart from the other values. Zeros are
    never one, and a cap is not, since other values lie close to it.
    """
    values = values[~np.isnan(values)]
    if not len(values) or not (_may_be_sentinel(values.min()) or _may_be_sentinel(values.max())):
        return {}, {}
    distinct, counts = np.unique(values, return_counts=True)
    confirmed: dict[float, int] = {}
    for _ in range(4):  # alternates between the ends, since a code at one widens the range for the other
        code_count = _count_leading_sentinels(distinct, counts)
        confirmed |= zip(distinct[:code_count].tolist(), counts[:code_count].tolist(), strict=True)
        distinct, counts = distinct[code_count:][::-1], counts[code_count:][::-1]
    possible = {
        float(ordered[0]): int(count)
        for ordered, count in ((distinct, counts[0]), (distinct[::-1], counts[-1]))
        if len(ordered) < 3 or abs(ordered[0] - ordered[1]) > 3 * _measure_spacing(ordered[1:])
    }
    return confirmed, possible


def detect_label_markers(table: Columns, name: str) -> tuple[list[str], list[str]]:
    """Returns the spellings such as NA that are missing labels in a class target, and a note on them."""
    labels = table.read_unified_labels(name)
    distinct = set(labels) - {""}
    markers = sorted(label for label in distinct if label.casefold() in notation.MISSING)
    classes = {label.casefold() for label in distinct.difference(markers)}
    if not markers or len(classes) < 2:
        return [], []
    if not table.holds_numbers(name):
        # Beside a label such as None, or among regions, a marker is as likely to be a class.
        is_ambiguous = bool(classes & _REGIONS) or any(m.casefold() not in _LABEL_MARKERS for m in markers)
        markers = [marker for marker in markers if marker.casefold() in _LABEL_MARKERS]
        if markers and is_ambiguous:
            setting = format_missing_setting(name, markers)
            return [], [f"{markers[0]!r} is a class of {name!r}. To make it a missing label, give {setting}."]
    if not markers:
        return [], []
    rows = np.flatnonzero(np.isin(labels, markers))
    return markers, [
        f"{table.describe_cell(int(rows[0]), name)}: {labels[rows[0]]!r} counts as a missing label "
        f"({len(rows):,} such cells). To make it a class, give the head `kind: multiclass`."
    ]


def describe_missing_words(table: Columns, name: str, words: Sequence[str], others: str) -> str:
    """Call this before the `words` are added to the column's codes."""
    rows = np.flatnonzero(np.isin(table.read_texts(name), words))
    return (
        f"{table.describe_cell(int(rows[0]), name)}: {format_list(words)} counts as missing ({len(rows):,} "
        f"in all), since the others are {others}. To keep it, give {format_setting('inputs', name, 'category')}, "
        "or `kind: multiclass` for a head."
    )


def _count_leading_sentinels(distinct: np.ndarray, counts: np.ndarray) -> int:
    """`distinct` is sorted, in either direction."""
    limit = 0
    while limit < min(_MAX_CODES_PER_END, len(distinct) - 2) and _is_code(distinct[limit]):
        limit += 1
    if not limit:
        return int(_is_arbitrary_sentinel(distinct, counts))
    return next((n for n in range(limit, 0, -1) if _are_sentinels(distinct, counts, n)), 0)


def _is_arbitrary_sentinel(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the first value is a frequent integer far from the others, which all have the other sign."""
    if len(distinct) <= 10 or counts[0] < 5 or distinct[0] % 1 or distinct[0] * distinct[1] > 0:
        return False
    factor = 2 if distinct[0] < 0 else 10
    return bool(abs(distinct[0]) > factor * abs(distinct[-1] - distinct[1]))


def _are_sentinels(distinct: np.ndarray, counts: np.ndarray, code_count: int) -> bool:
    code, others = distinct[code_count - 1], distinct[code_count:]
    cell_count = counts[:code_count].sum()
    gap, span, spacing = abs(code - others[0]), abs(others[-1] - others[0]), _measure_spacing(others)
    is_fill_value = _is_fill_value(code)
    if cell_count < 2 and not (is_fill_value and code <= -99):
        return False  # a single cell is for the outlier check
    if (code < 0) != (code < others[0]) or (not is_fill_value and counts[:code_count].min() < 2):
        return False
    if code < 0 <= others[0] and len(others) >= _NEIGHBOR_COUNT:
        excess = cell_count / np.median(counts[code_count : code_count + _NEIGHBOR_COUNT])
        is_separated = gap > 10 * spacing or (gap > 3 * spacing and excess > 1 and cell_count > 2)
        if is_separated or (excess > 5 and len(others) >= 10):
            return True
    if not is_fill_value:
        return bool(gap > 2 * span and code <= -10 and (len(others) >= 10 or code <= -100 < 0 <= others[0]))
    if code > 0 and len(others) < 10:  # 99 beside 1 to 5 is a sentinel, 999 beside 101 and 205 is a class
        return bool(gap > 2 * span and (span < 2 * len(others) or gap > 20 * span))
    if code > 0 and np.mean([_format_code(value).endswith("9") for value in others[:20]]) > 0.7:
        return bool(gap > 20 * span)  # prices such as 49, 149 and 999
    return bool(gap > 2 * span or (gap > span / 2 and gap > 40 * spacing and abs(code) >= 99))


def _measure_spacing(ordered: np.ndarray) -> float:
    """The mean distance between the first few distinct values."""
    return float(np.abs(np.diff(ordered[: _NEIGHBOR_COUNT + 1])).mean())


def _is_fill_value(value: float) -> bool:
    return abs(value) >= 1e20 or abs(value) in _INTEGER_LIMITS or bool(_NINES.fullmatch(_format_code(value)))


def _may_be_sentinel(value: float) -> bool:
    return value % 1 == 0 or _is_fill_value(value)


def _is_code(value: float) -> bool:
    return _is_fill_value(value) or bool(_ROUND_NEGATIVE.fullmatch(_format_code(value)))


def _format_code(value: float) -> str:
    """A value that came from float32 is spelled with that precision."""
    is_float32 = value % 1 != 0 and float(np.float32(value)) == value
    return str(np.float32(value) if is_float32 else float(value)).removesuffix(".0")


def _describe_sentinel(code: str, counts: Mapping[str, int]) -> str:
    names = list(counts)
    setting = (
        format_missing_setting(names[0], []) if len(names) == 1 else format_setting("data", "missing", [])
    )
    return (
        f"{code} is taken for a missing-value code in {format_list(names)}, so its {sum(counts.values()):,} "
        f"cells count as missing. To keep it as a value, give {setting}."
    )
