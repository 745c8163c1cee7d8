"""Detection of the unit or notation of a column whose cells are not all plain numbers."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paretune.io import cells, notation, quantities
from paretune.io.quantities import DURATION, NO_UNIT, TIME_OF_DAY

MAX_CATEGORY_LEVELS = 20  # a column with more distinct numbers is a measurement
_MISSING_WORDS = re.compile(
    r"unk(nown|n)?\.?|missing|undefined|unspecified|blank|empty|nil|tb[acd]|n/?[dr]|n\.[adr]\.?|no ?(data|value)"
    r"|not[ _](available|applicable|known|recorded|reported|measured|given|specified)|[?*_.-]+",
    re.I,
)
_WORD = re.compile(r"[^\W\d]\D*|#[A-Z/0]+[!?]")  # or a spreadsheet error
_LETTER_CODE = re.compile(r"[A-Za-z].*\d.*")


def detect_time_unit(sample: pa.ChunkedArray) -> str | None:
    """`TIME_OF_DAY` or `DURATION` if nearly every cell is one."""
    if notation.are_dotted_times(sample):
        return TIME_OF_DAY
    if cells.match_pattern(sample, r"-?(PT?)?\d+([:.,]\d+)* ?([AaPpDdHhMmSs].*|:\d.*)").mean() <= 0.9:
        return None
    time_count, duration_count = (
        np.count_nonzero(~np.isnan(quantities.parse_quantities(sample, unit, ".")))
        for unit in (TIME_OF_DAY, DURATION)
    )
    # Race times such as 1:02:03 never reach a two-digit hour. One 25:00 among times of day is a typo.
    has_short_hours = (
        cells.match_pattern(sample, r"\d:\d\d:[\d.,]+").any()
        and not cells.match_pattern(sample, r"\d\d:\d\d:[\d.,]+|.*[Mm]\.?").any()
    )
    if time_count > 0.9 * len(sample) and duration_count <= time_count + 1 and not has_short_hours:
        return TIME_OF_DAY
    if duration_count <= 0.9 * len(sample):
        return None
    parts = quantities.split_quantities(sample)
    is_single_unit = (parts["number"] != "").mean() > 0.98 and parts["unit"][
        parts["number"] != ""
    ].nunique() == 1
    return None if is_single_unit else DURATION


def detect_unit(sample: pa.ChunkedArray, is_declared_number: bool) -> str | None:
    """The most frequent unit, if most cells are quantities and more than a few carry one."""
    if cells.match_pattern(sample, r"\D{0,6}\d.{0,40}").mean() <= 0.5:
        return None
    parts = quantities.split_quantities(sample)
    parts = parts[parts["number"] != ""]
    marked = parts[parts["unit"] != ""]
    if len(parts) <= len(sample) / 2 or len(marked) < max(min(3, len(parts)), 0.02 * len(parts)):
        return None
    if (marked["multiplier"] > 1).all() and (marked["base_unit"] == "").all():
        symbols = set(marked["symbol"])
        # A letter that every cell has may be a unit: metres, kelvin.
        if "k" in symbols or len(symbols) > 1 or (symbols <= {"K", "M"} and len(marked) < 0.9 * len(parts)):
            return NO_UNIT
    top = marked[marked["base_unit"] == marked["base_unit"].mode()[0]]
    symbol = top["symbol"].mode()[0]
    for candidate in (symbol, re.sub(f"(?:{'|'.join(quantities.MULTIPLIERS)})$|^[kKmMB] ?", "", symbol)):
        if candidate in ("%", "‰") or quantities.is_currency(candidate):
            return candidate
    distinct_count = len(pc.unique(sample))
    is_measurement = is_declared_number or distinct_count > min(MAX_CATEGORY_LEVELS, len(sample) / 2)
    fractions = marked["unit"].value_counts(normalize=True)
    is_measurement |= len(fractions) == 1 and parts["number"].str.contains(r"\.\d").mean() > 0.5
    # Seats such as 12C, ordinals such as 3rd and addresses such as 5 Oak St are labels.
    are_labels = (
        len(fractions) > 1
        and cells.match_pattern(sample, r"\d+([A-Za-z]|st|nd|rd|th| [A-Z]\S* .*)?").mean() > 0.9
    )
    if not is_measurement or are_labels or len(marked) < 0.3 * len(parts) or fractions.iloc[:4].sum() < 0.9:
        return None
    return marked["symbol"][marked["unit"] == fractions.index[0]].mode()[0]


def select_missing_words(invalid: Mapping[str, int], number_count: int) -> list[str]:
    """Among cells that are not numbers: words for "missing", and a repeated word beside many distinct numbers.

    `invalid` holds the count of each text, and `number_count` that of the distinct numbers.
    """
    words = [text for text, count in invalid.items() if count >= 3 and _WORD.fullmatch(text)]
    if len(words) > 2 or number_count <= MAX_CATEGORY_LEVELS:
        words = []
    return [text for text in invalid if text in words or _MISSING_WORDS.fullmatch(text)]


def are_notations(invalid: Mapping[str, int], numbers: np.ndarray, decimal: str) -> bool:
    """Whether all `invalid` texts are numbers such as (12.5), 1.2k or 90+, and not typos that look like it."""
    texts = notation.normalize_text(pa.chunked_array([list(invalid)], cells.TEXT))
    values = quantities.parse_quantities(texts, NO_UNIT, decimal)
    if np.isnan(values).any():
        return False
    parts = quantities.split_quantities(texts)
    is_at_end = (values >= numbers.max(initial=-np.inf)) | (values <= numbers.min(initial=np.inf))
    is_plain = cells.match_pattern(texts, r"\(.*\)") | (parts["is_bound"] & is_at_end)
    return bool(is_plain.all()) or sum(invalid.values()) >= 3


def are_levels(invalid: Mapping[str, int], number_count: int, cell_count: int) -> bool:
    """Whether texts such as "more" are levels of a category whose other levels are numbers."""
    are_repeated = min(invalid.values()) >= 2 or sum(invalid.values()) >= max(5, cell_count / 10)
    return number_count <= MAX_CATEGORY_LEVELS and are_repeated


def are_codes(invalid: Mapping[str, int], numbers: np.ndarray, cell_count: int) -> bool:
    """Whether texts such as "QX 44831" are too many for typos, so that the numbers are codes as well."""
    codes = [text for text in invalid if re.search(r"[^\W\d_]|\d[-/]\d", text) and re.search(r"\d", text)]
    if sum(invalid[code] for code in codes) < max(5, cell_count / 100):
        return False
    return bool((numbers % 1 == 0).all()) or all(map(_LETTER_CODE.fullmatch, codes))
