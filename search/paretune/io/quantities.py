"""Numbers that are written with a unit or in a special notation.

A column's unit is a symbol such as "$" or "kg", or one of `NO_UNIT`, `TIME_OF_DAY` and `DURATION`.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from paretune.io import notation
from paretune.io.cells import TEXT, match_pattern

NO_UNIT = "number"  # no symbol, but notations such as (12.5), 1.2k and 90+
TIME_OF_DAY = "time_of_day"  # read as hours since midnight
DURATION = "duration"  # read as seconds, like a typed duration

MULTIPLIERS = {"k": 1e3, "K": 1e3, "m": 1e6, "M": 1e6, "b": 1e9, "B": 1e9, "bn": 1e9, "T": 1e12}
CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|Rs\.?|Rp|kr\.?|zł"
QUANTITY = (
    rf"(?P<open>\()?(?P<lower>[<>≤≥]=? ?)?(?P<sign>[+-])? ?(?P<prefix>{CURRENCY})? ?(?P<inner_open>\()?"
    rf"(?P<number>{notation.NUMBER})(?P<upper> ?(?:\+|(?:or )?(?:more|less)|plus))?"
    r"(?P<suffix> ?(?:[kKmMB] ?)?\p{Sc}| ?[%‰]| ?[\pL°][\pL°/.]{0,11}[23]?(?: \pL{1,6}\.?)?)?(?P<close>\)|-)?"
)
CLOCK_TIME = (
    r"(?P<hours>\d+)(?::(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?"
    r"|\.(?P<dotted_minutes>[0-5]\d)\.(?P<dotted_seconds>[0-5]\d))?(?: ?(?P<period>[AaPp])\.?[Mm]\.?)?"
)
_PART = r"(?:(?P<%s>\d+(?:[.,]\d+)?) ?(?:%s)\.?[, ]*)?"
DURATION_PARTS = (
    r"(?i:(?P<sign>-)?P?"
    + _PART % ("days", "days?|d")
    + "T?"
    + _PART % ("hours", "hours?|hrs?|h")
    + _PART % ("minutes", "minutes?|mins?|m")
    + _PART % ("seconds", "seconds?|secs?|s")
    + r"(?:(?:(?P<clock_hours>\d+):)?(?P<clock_minutes>\d+):(?P<clock_seconds>[0-5]\d(?:[.,]\d+)?))?)"
)


def parse_quantities(texts: pa.ChunkedArray, unit: str, decimal: str) -> np.ndarray:
    """Returns the values in `unit`, with NaN wherever a text is not written in it."""
    if unit == TIME_OF_DAY:
        return _parse_times_of_day(texts)
    if unit == DURATION:
        return _parse_durations(texts)
    parts = split_quantities(texts)
    values = notation.parse_numbers(pa.chunked_array([pa.array(parts["number"], TEXT)]), decimal)
    expected = "" if unit == NO_UNIT else normalize_unit(unit)
    is_valid = parts["unit"].isin(["", expected]).to_numpy()
    if not expected or is_currency(unit):  # beside a physical unit, "m" is metres
        is_scaled = ~is_valid & parts["base_unit"].isin(["", expected]).to_numpy()
        values[is_scaled] *= parts["multiplier"].to_numpy()[is_scaled]
        is_valid = is_valid | is_scaled
    return np.where(is_valid, values * parts["sign"].to_numpy(), np.nan)


def split_quantities(texts: pa.ChunkedArray) -> pd.DataFrame:
    """One row for each text, with an empty `number` where it is not a quantity.

    `symbol` is the unit as written and `unit` its normal form. `base_unit` is what remains of that if a
    leading letter is a `multiplier`. `is_bound` marks open-ended values such as <5 and 90+.
    """
    parts = extract_groups(texts, QUANTITY)
    is_opened = (parts["open"] + parts["inner_open"]) != ""
    symbols = pd.Categorical((parts["prefix"] + "\0" + parts["suffix"].str.strip()).astype(object))
    units = pd.DataFrame(
        [_split_symbol(*symbol.split("\0")) for symbol in symbols.categories],
        columns=["symbol", "unit", "base_unit", "multiplier"],
    )
    return (
        units.iloc[symbols.codes]
        .reset_index(drop=True)
        .assign(
            number=parts["number"].where(is_opened == (parts["close"] == ")"), ""),
            sign=np.where((parts["sign"] == "-") | (parts["close"] != ""), -1.0, 1.0),
            is_bound=(parts["lower"] + parts["upper"]) != "",
        )
    )


def extract_groups(texts: pa.ChunkedArray, pattern: str) -> pd.DataFrame:
    """The named groups of a full match, which are all empty for a text that does not match."""
    groups = pc.extract_regex(texts, f"^(?:{pattern})$")
    return pa.table(groups.flatten(), [field.name for field in groups.type]).to_pandas().fillna("")


def normalize_unit(symbol: str) -> str:
    """Ignores the plural and letter case, except that which tells milli from mega."""
    key = symbol.replace(" ", "").replace(".", "")
    key = key.removesuffix("s") if len(key) > 2 and "/" not in key else key
    return key if len(key) <= 2 and key[:1] in "mM" else key.casefold()


def is_currency(symbol: str) -> bool:
    return bool(match_pattern(pa.chunked_array([[symbol]], TEXT), CURRENCY)[0])


def _split_symbol(prefix: str, suffix: str) -> tuple[str, str, str, float]:
    symbol = prefix + suffix
    if suffix in MULTIPLIERS:
        return symbol, normalize_unit(symbol), normalize_unit(prefix), MULTIPLIERS[suffix]
    if suffix[:1] in MULTIPLIERS and is_currency(currency := suffix[1:].strip()):
        return symbol, normalize_unit(symbol), normalize_unit(prefix + currency), MULTIPLIERS[suffix[0]]
    return symbol, normalize_unit(symbol), normalize_unit(symbol), 1.0


def _to_floats(texts: pd.Series) -> np.ndarray:
    return texts.str.replace(",", ".").where(texts != "", "0").astype(float).to_numpy()


def _parse_times_of_day(texts: pa.ChunkedArray) -> np.ndarray:
    parts = extract_groups(texts, CLOCK_TIME)
    minutes, seconds = (parts[name] + parts[f"dotted_{name}"] for name in ("minutes", "seconds"))
    hours, period = _to_floats(parts["hours"]), parts["period"].str.lower().to_numpy()
    is_valid = np.where(period == "", minutes != "", hours <= 12)
    hours = np.where(period == "", hours, hours % 12 + 12 * (period == "p"))
    hours += _to_floats(minutes) / 60 + _to_floats(seconds) / 3600
    return np.where(is_valid & (hours <= 24), hours, np.nan)


def _parse_durations(texts: pa.ChunkedArray) -> np.ndarray:
    parts = extract_groups(texts, DURATION_PARTS)
    signs = np.where(parts.pop("sign") == "-", -1, 1)
    factors = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
    seconds = sum(_to_floats(parts[name]) * factors[name.removeprefix("clock_")] for name in parts)
    return np.where((parts != "").any(axis=1), signs * seconds, np.nan)
