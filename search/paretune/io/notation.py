"""Numbers and dates as they are written."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from paretune.io.cells import EMPTY, TEXT, is_nonempty, match_pattern

MISSING = ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"]
MISSING += ["?", "-", "--", "–", "—", "."]
FALSE, TRUE = ["false", "no"], ["true", "yes"]

_SHORT_DATE = r"(?P<first>\d\d?)[./-] ?(?P<second>\d\d?)[./-] ?(?P<year>\d{4}|\d\d)"
_CLOCK = r"(?P<clock>(?:[ T]|, )\d\d?(?::\d\d|\.\d\d\.\d\d).{0,20})?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}\.?"
_OTHER_DATES = (
    r"\d{4}[./-]\d\d?[./-]\d\d?",
    r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])",
    rf"(?:[A-Za-z]+,? )?\d\d?[ -]{_MONTH}[ -](?:\d{{4}}|\d\d)",
    rf"(?:[A-Za-z]+,? )?{_MONTH} \d\d?,? \d{{4}}",
)
DATE = f"(?:{'|'.join((_SHORT_DATE, *_OTHER_DATES))}){_CLOCK}"


def make_number_pattern(decimal: str) -> str:
    group = "[, ']" if decimal == "." else "[. ']"
    integer_part = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    return rf"[+-]?(?:{integer_part}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"


NUMBER = f"{make_number_pattern('.')}|{make_number_pattern(',')}"


def is_in(texts: pa.ChunkedArray, words: Sequence[str]) -> np.ndarray:
    return pc.is_in(pc.ascii_lower(texts), pa.array(words, TEXT)).to_numpy(zero_copy_only=False)


def match_codes(values: np.ndarray, codes: Sequence[str]) -> np.ndarray:
    """True for each value that equals one of the numeric `codes`, also after rounding to float32."""
    numbers = pd.to_numeric([code.replace(",", ".") for code in codes], errors="coerce").astype(float)
    fractions = numbers[(numbers % 1 != 0) & (np.abs(numbers) < 1e30)]
    return np.isin(values, [*numbers, *fractions.astype(np.float32).tolist()])


def normalize_text(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace typographic digits, spaces and minus signs with their ASCII forms."""
    if pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return texts
    return pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")


def has_marks(column: pa.ChunkedArray) -> bool:
    """Whether the decimal mark could matter. Looking for it may mean reading the whole file."""
    if column.type != TEXT:
        return True
    return any(
        pc.any(pc.match_substring(part, mark)).as_py() for part in (column[:99], column) for mark in ".,"
    )


def may_hold_numbers(sample: pa.ChunkedArray) -> bool:
    """False rules out numbers, quantities, times and dates, without compiling their patterns in Arrow."""
    return bool(re.search(r"\d|inf", " ".join(pc.unique(sample).to_pylist()), re.I))


def parse_clean_numbers(column: pa.ChunkedArray, decimal: str) -> np.ndarray | None:
    """The fast path of `parse_numbers`; None unless every cell is a bare number or empty."""
    if column.type != TEXT:
        return None
    if decimal == ",":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".")
    present = is_nonempty(column.fill_null(EMPTY) if column.null_count else column)
    numbers = np.full(len(column), np.nan)
    try:
        if present.all():
            return np.array(column.cast(pa.float64()))
        numbers[present] = column.filter(present).cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return numbers


def parse_numbers(texts: pa.ChunkedArray, decimal: str) -> np.ndarray:
    """NaN wherever a text is not a number with this decimal mark."""
    texts = normalize_text(texts)
    valid = match_pattern(texts, make_number_pattern(decimal) + "|(?i:[+-]?inf(?:inity)?)")
    digits = texts.filter(valid)
    for mark in {",", ".", " ", "'"} - {decimal}:
        digits = pc.replace_substring(digits, mark, "")
    numbers = np.full(len(texts), np.nan)
    numbers[valid] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    if np.isin(numbers[valid], (0, 1)).all():  # among measurements, "no" is a stray word
        others = texts.filter(~valid)
        numbers[~valid] = np.select([is_in(others, TRUE), is_in(others, FALSE)], [1.0, 0.0], np.nan)
    return numbers


def split_short_dates(texts: pa.ChunkedArray) -> pd.DataFrame:
    """The parts of dates such as 01/02/2024, indexed by position; other texts are left out."""
    parts = pc.extract_regex(texts, f"^{_SHORT_DATE}{_CLOCK}$")
    valid = parts.is_valid().to_numpy(zero_copy_only=False)
    names = ("first", "second", "year", "clock")
    frame = pa.table(parts.filter(valid).flatten(), names).to_pandas()
    return frame.astype(dict.fromkeys(names[:3], "int64")).set_axis(np.flatnonzero(valid))


def are_dotted_times(texts: pa.ChunkedArray) -> bool:
    """Whether most cells are times such as 18.00.00, and they cannot be dates such as 18.03.04."""
    texts = texts.filter(~is_in(texts, MISSING))
    times = texts.filter(match_pattern(texts, r"(?:[01]?\d|2[0-4])\.[0-5]\d\.[0-5]\d"))
    if len(times) <= 0.9 * len(texts):
        return False
    parts = split_short_dates(times)[["first", "second"]]
    smaller, larger = parts.min(axis=1), parts.max(axis=1)
    return ((smaller == 0) | (smaller > 12) | (larger > 31)).mean() > 0.1


def parse_days(texts: pa.ChunkedArray, day_first: bool) -> np.ndarray:
    """Days since 1970-01-01, and NaN wherever a text is not a date. A time without a zone is UTC."""
    texts = pc.replace_substring_regex(texts, r"([ T]\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3")
    written = pd.Series(texts, dtype="str").where(match_pattern(texts, DATE + r"|(?:19|20)\d{6}"))
    parts = split_short_dates(texts)
    if len(parts):
        # pandas takes `dayfirst` as a hint only, and would read 13/01 and 01/13 in one column.
        day, month = ("first", "second") if day_first else ("second", "first")
        parts["year"] += np.select([parts["year"] < 69, parts["year"] < 100], [2000, 1900])
        text = parts.astype("str")
        iso = text["year"] + "-" + text[month] + "-" + text[day] + text["clock"].str.lstrip(",")
        written.loc[parts.index] = iso.where(parts[month] <= 12)
    days = to_days(pd.to_datetime(written, format="ISO8601", errors="coerce", utc=True))
    is_unparsed = np.isnan(days) & written.notna().to_numpy()
    days[is_unparsed] = to_days(
        pd.to_datetime(written[is_unparsed], format="mixed", errors="coerce", utc=True)
    )
    return days


def to_days(timestamps: pd.Series) -> np.ndarray:
    return (timestamps.dt.tz_localize(None).to_numpy() - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
