"""Inference of a column's kind from its cells and its name."""

import re
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paretune.data import number_formats
from paretune.data.hints import format_list, format_missing_setting, format_setting
from paretune.data.missing_codes import describe_missing_words
from paretune.data.number_formats import MAX_CATEGORY_LEVELS
from paretune.data.sources import Columns
from paretune.data.string_kinds import infer_string_kind
from paretune.io import cells, notation, quantities
from paretune.io.quantities import DURATION, NO_UNIT, TIME_OF_DAY
from paretune.io.table import InvalidCellError

ColumnKind = Literal["number", "boolean", "category", "date", "tags", "text", "id", "empty"]

_SAMPLE_SIZE = 5_000
_ID_NAME = re.compile(
    r"(^|[\W_])([pug]?u?id|code|key)$|^id[\W_]|[\W_](no|nr|number)\.?$|^(idx|index|nr|order|row|serial)$|#$",
    re.I,
)
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Amounts such as $5, 12%, (3.5) and 3.5- are numbers to their author.
_AMOUNT = rf"[(-]?[$€£¥]? ?(?:{notation.NUMBER}) ?[%$€£¥)-]?|(?i:[+-]?inf(?:inity)?)"
_WITH_UNIT = rf"(?:{notation.NUMBER}) ?[\pL°][\pL/23]{{0,4}}"
_UNIT_DESCRIPTIONS = {
    TIME_OF_DAY: "times of day, in hours",
    DURATION: "durations, in seconds",
    NO_UNIT: "numbers",
}


@dataclass
class ColumnProfile:
    kind: ColumnKind
    notes: list[str] = field(default_factory=list)


def profile_column(
    table: Columns, name: str, *, is_target: bool = False, is_declared_number: bool = False
) -> ColumnProfile:
    """Infers the column's kind, and makes `table` read it with the unit and missing words found.

    Raises:
        InvalidCellError: if a column of numbers or dates has other cells that are rare, as typos are.
    """
    table = table.select_tables(name)
    try:
        return _ColumnProfiler(table, name, is_target, is_declared_number).make_profile()
    except InvalidCellError as error:
        hint = "Correct the cell"
        if len(error.values) <= MAX_CATEGORY_LEVELS:
            hint += f", or make it a missing value with {format_missing_setting(name, error.values)}"
        if not is_target:
            hint += f", or leave the column out with {format_setting('inputs', name, 'ignore')}"
        raise InvalidCellError(error.cause, error.values, f"{hint}.") from None


def has_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(split_camel_case(name)))


def split_camel_case(name: str) -> str:
    return _CAMEL_CASE.sub(" ", name)


@dataclass
class _ColumnProfiler:
    table: Columns
    name: str
    is_target: bool
    is_declared_number: bool

    def make_profile(self) -> ColumnProfile:
        columns = [table.get_cells(self.name) for table in self.table.tables]
        if all(cells.is_typed_number(column) and not pa.types.is_boolean(column.type) for column in columns):
            return self._profile_numbers(None)
        if all(map(cells.is_typed_date, columns)) and not self.is_declared_number:
            return ColumnProfile("date" if any(c.null_count < len(c) for c in columns) else "empty")
        texts = self.table.read_strings(self.name)
        values = texts.filter(~notation.is_in(texts, notation.MISSING))
        if not len(values):  # markers that vary, such as NA and None, are labels
            is_varied = len(pc.unique(texts.filter(cells.is_nonempty(texts)))) > 1
            return ColumnProfile("category" if is_varied else "empty")
        if notation.is_in(values, notation.TRUE + notation.FALSE).all():
            return ColumnProfile("boolean")
        if self.table.get_unit(self.name):
            return self._profile_numbers(None)
        return self._profile_strings(notation.normalize_text(_sample_cells(values)))

    def _profile_strings(self, sample: pa.ChunkedArray) -> ColumnProfile:
        # Compiling the patterns below costs more than parsing a column of a wide table.
        are_plain_numbers = notation.parse_clean_numbers(sample, ".") is not None
        unit = None
        if not (are_plain_numbers or self.is_declared_number or notation.may_hold_numbers(sample)):
            return ColumnProfile(self._infer_string_kind(sample))
        if not are_plain_numbers:
            unit = number_formats.detect_time_unit(sample)
            if unit and self.is_target and len(pc.unique(sample)) <= MAX_CATEGORY_LEVELS:
                unit = unit if self.is_declared_number else None
            if not unit and not self.is_declared_number and _are_dates(sample):
                return self._profile_dates()
            if not unit and (self.is_declared_number or not has_id_name(self.name)):
                unit = number_formats.detect_unit(sample, self.is_declared_number)
        if self.is_declared_number:
            return self._profile_numbers(unit)
        if _are_padded_codes(sample):
            return ColumnProfile("id" if self._is_identifier() else "category")
        if are_plain_numbers or _are_numbers(sample):
            return self._profile_numbers(unit)
        notes = []
        if unit:
            try:
                return self._profile_numbers(unit)
            except InvalidCellError as error:
                self.table.set_unit(self.name, None)
                notes = [f"{error} So the column is read as labels, not as numbers."]
        return ColumnProfile(self._infer_string_kind(sample), notes=notes)

    def _infer_string_kind(self, sample: pa.ChunkedArray) -> ColumnKind:
        return "id" if self._is_identifier() else infer_string_kind(sample.to_numpy(zero_copy_only=False))

    def _profile_dates(self) -> ColumnProfile:
        table, name, notes = self.table, self.name, []
        try:
            table.read_days(name)
        except InvalidCellError as error:
            words = number_formats.select_missing_words(dict.fromkeys(error.values, 1), 0)
            if not words or not table.detects_missing_codes(name):
                raise
            notes.append(describe_missing_words(table, name, words, "dates"))
            table.add_missing_codes(name, words)
            table.read_days(name)
        return ColumnProfile("date", notes)

    def _profile_numbers(self, unit: str | None) -> ColumnProfile:
        profile = ColumnProfile("number")
        if unit:
            self.table.set_unit(self.name, unit)
        try:
            numbers = self.table.read_numbers(self.name)
        except InvalidCellError:
            profile = self._profile_invalid_cells(unit)
            if profile.kind != "number":
                return profile
            numbers = self.table.read_numbers(self.name)
        if np.isnan(numbers).all():
            profile.kind = "empty"
        elif unit := self.table.get_unit(self.name):
            profile.notes += self._describe_unit(unit, numbers)
        elif self._is_numeric_identifier(numbers):
            profile.kind = "id"
        return profile

    def _profile_invalid_cells(self, unit: str | None) -> ColumnProfile:
        """Decides what the cells that are not numbers are. Those left unexplained are typos."""
        table, name = self.table, self.name
        invalid, numbers, cell_count = self._count_invalid_cells()
        words = number_formats.select_missing_words(invalid, len(numbers))
        if unit in (TIME_OF_DAY, DURATION):
            words = list(invalid)
        words = words if table.detects_missing_codes(name) else []
        invalid = {text: count for text, count in invalid.items() if text not in words}
        if invalid and not table.get_unit(name):
            decimal = table.tables[0].conventions.decimal or "."
            unit = NO_UNIT if number_formats.are_notations(invalid, numbers, decimal) else None
        if (
            invalid
            and not self.is_declared_number
            and (profile := self._profile_labels(unit, invalid, numbers, cell_count))
        ):
            return profile
        notes = [describe_missing_words(table, name, words, "numbers")] if words else []
        table.add_missing_codes(name, words)
        if unit:
            table.set_unit(name, unit)
        return ColumnProfile("number", notes)

    def _profile_labels(
        self, unit: str | None, invalid: dict[str, int], numbers: np.ndarray, cell_count: int
    ) -> ColumnProfile | None:
        """The profile of a column that mixes numbers with levels such as 4+ or codes such as QX 44831."""
        if self.table.get_unit(self.name):
            return None
        summary = f"{self.name!r} mixes numbers with values such as {format_list(list(invalid)[:2])}"
        if unit:
            is_bound = quantities.split_quantities(pa.chunked_array([list(invalid)], cells.TEXT))["is_bound"]
            if not is_bound.all() or len(numbers) > MAX_CATEGORY_LEVELS:
                return None
            setting = (
                ("heads", self.name, "regression") if self.is_target else ("inputs", self.name, "number")
            )
            hint = f"To read each as its bound, give {format_setting(*setting)}."
            return ColumnProfile("category", notes=[f"{summary}, so it is read as a category. {hint}"])
        if number_formats.are_levels(invalid, len(numbers), cell_count):
            return ColumnProfile("category", notes=[f"{summary}, so it is read as a category."])
        if not number_formats.are_codes(invalid, numbers, cell_count):
            return None
        if not self._has_few_repeats():
            return ColumnProfile("category", notes=[f"{summary}, so it is read as a category."])
        return None if self.is_target else ColumnProfile("id", notes=[f"{summary}, so it is read as an id."])

    def _count_invalid_cells(self) -> tuple[dict[str, int], np.ndarray, int]:
        """Returns the count of each invalid text, the distinct valid numbers and the count of all cells."""
        invalid_texts: set[str] = set()
        for table in self.table.tables:
            try:
                table.read_numbers(self.name)
            except InvalidCellError as error:
                invalid_texts.update(error.values)
        texts = self.table.read_strings(self.name)
        distinct, counts = pc.value_counts(texts).flatten()
        pairs = zip(distinct.to_pylist(), counts.to_pylist(), strict=True)
        decimal = self.table.tables[0].conventions.decimal or "."
        valid = notation.normalize_text(pa.chunked_array([distinct]))
        unit = self.table.get_unit(self.name)
        numbers = (
            quantities.parse_quantities(valid, unit, decimal)
            if unit
            else notation.parse_numbers(valid, decimal)
        )
        invalid = {text: count for text, count in pairs if text in invalid_texts}
        return invalid, numbers[~np.isnan(numbers)], len(texts)

    def _describe_unit(self, unit: str, numbers: np.ndarray) -> list[str]:
        texts = self.table.read_strings(self.name)
        rows = np.flatnonzero(~np.isnan(numbers) & ~cells.match_pattern(texts, notation.NUMBER))
        description = _UNIT_DESCRIPTIONS.get(unit, f"numbers in {unit}")
        return [
            f"Read {self.name!r} as {description}: {texts[row].as_py()!r} is {numbers[row]:.10g}."
            for row in rows[:1].tolist()
        ]

    def _is_numeric_identifier(self, numbers: np.ndarray) -> bool:
        numbers = numbers[: len(self.table.tables[0])]  # each file may count from the start
        if len(numbers) < 3 or not (numbers == np.floor(numbers)).all():
            return False
        is_counter = len(numbers) >= 10 and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
        return is_counter or (has_id_name(self.name) and self._has_few_repeats())

    def _is_identifier(self) -> bool:
        """Codes that rarely repeat, under a name that says so or too many to be classes."""
        texts = self.table.tables[0].read_strings(self.name)
        sample = _sample_cells(texts)
        if len(texts) < 3 or not _has_few_repeats(texts):
            return False
        if not cells.match_pattern(sample, r"[!-~]{1,64}").all():
            return False
        are_codes = len(texts) >= 50 and cells.match_pattern(sample, r"[\w-]*\d[\w-]*").mean() > 0.9
        return bool(has_id_name(self.name) or are_codes)

    def _has_few_repeats(self) -> bool:
        return _has_few_repeats(self.table.tables[0].read_strings(self.name))


def _has_few_repeats(texts: pa.ChunkedArray) -> bool:
    """Identifiers do repeat a little, in duplicated rows and in tables joined from several sources."""
    return len(pc.unique(texts)) > 0.75 * len(texts)


def _sample_cells(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """A fixed random sample, since tables are often sorted or periodic."""
    if len(values) <= _SAMPLE_SIZE:
        return values
    return values.take(np.sort(np.random.default_rng(0).choice(len(values), _SAMPLE_SIZE, replace=False)))


def _are_dates(sample: pa.ChunkedArray) -> bool:
    if cells.match_pattern(sample, notation.DATE).mean() <= 0.8:
        return False
    return cells.match_pattern(sample, r"\d\.\d\.\d\d?").mean() <= 0.5  # version numbers


def _are_padded_codes(sample: pa.ChunkedArray) -> bool:
    """Zeros pad codes to one width; a single 05 among counts is a typo."""
    is_padded = cells.match_pattern(sample, r"0\d+")
    if not is_padded.any() or cells.match_pattern(sample, r"-?\d*[.,]\d+").any():
        return False
    widths = pc.utf8_length(sample).to_numpy()
    return is_padded.mean() > 0.1 or (widths == widths[is_padded][0]).all()


def _are_numbers(sample: pa.ChunkedArray) -> bool:
    """Whether the column is numeric beyond doubt, so that a cell that cannot be explained is an error."""
    is_numeric = cells.match_pattern(sample, _AMOUNT)
    if is_numeric.mean() > 0.5:
        return True
    if cells.match_pattern(sample, r"[+-]?[\d.,].*").mean() > 0.9:
        with_units = sample.filter(cells.match_pattern(sample, _WITH_UNIT))
        if len(with_units) > 0.9 * len(sample) and len(pc.unique(with_units)) > MAX_CATEGORY_LEVELS:
            return not cells.match_pattern(with_units, r"\d+[a-zA-Z]").all()  # seats such as 12C
    # Many distinct numbers are measurements, even if a word such as "unknown" fills most cells.
    return len(pc.unique(sample.filter(is_numeric))) > max(MAX_CATEGORY_LEVELS, 0.8 * len(pc.unique(sample)))
