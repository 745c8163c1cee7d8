"""The `data` section: where the table is, how it is parsed and how its rows are split."""

import csv
import glob
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from paretune.config.validation import Section
from paretune.errors import InputError

Example = Literal["buildings", "tickets", "mixed", "digits", "line"]
TablePaths = str | list[str]  # files, glob patterns or URLs
ALL_COLUMNS = "*"  # the key under `missing` for codes that apply to every column


class Dialect(BaseModel):
    """How a table is written. Each field is a key under `data` in the space file."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    sheet: str | None = None
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header: int | None = Field(None, ge=1)  # the line that holds the column names
    columns: tuple[str, ...] | None = None  # the names, for a file that has none
    day_first: bool | None = None
    missing: dict[str, tuple[str, ...]] | None = None  # missing-value codes by column
    units: dict[str, str] | None = None  # by column: see `io.quantities`

    @field_validator("missing", mode="before")
    @classmethod
    def _expand_missing(cls, value: object) -> object:
        if value is None:
            return None
        by_column = value if isinstance(value, dict) else {ALL_COLUMNS: value}
        return {
            column: codes if isinstance(codes, list | tuple) else [codes]
            for column, codes in by_column.items()
        }

    @field_validator("columns", mode="before")
    @classmethod
    def _split_names(cls, value: object) -> object:
        return next(csv.reader([value], skipinitialspace=True)) if isinstance(value, str) else value

    @field_validator("delimiter", mode="before")
    @classmethod
    def _parse_tab(cls, value: object) -> object:
        return "\t" if value in ("tab", "\\t") else value


class DataConfig(Section, Dialect):
    path: TablePaths | None = None
    sha256: str | None = None
    example: Example | None = None
    test: Annotated[float, Field(ge=0, lt=1)] = 0.2
    test_path: TablePaths | None = None
    validation: Annotated[float, Field(gt=0, lt=1)] | None = None
    validation_path: TablePaths | None = None
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    split: Literal["random", "order"] | None = None  # None: random, unless that leaks
    group: str | None = None
    order_by: str | None = None
    weights: str | None = None

    @field_validator("path", "test_path", "validation_path", mode="before")
    @classmethod
    def _parse_paths(cls, value: object) -> object:
        if value is None:
            return None
        paths = value if isinstance(value, list | tuple) else [value]
        if not paths or not all(isinstance(path, str | Path) for path in paths):
            raise ValueError(f"got {value!r}, but it should be a file, a glob pattern or a list of them.")
        return str(paths[0]) if len(paths) == 1 else list(map(str, paths))

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        for keys in (("path", "example"), ("validation", "validation_path", "folds")):
            if len(set_keys := [key for key in keys if getattr(self, key) is not None]) > 1:
                raise ValueError(f"give only one of {' and '.join(set_keys)}.")
        if self.folds and self.is_ordered:
            raise ValueError("folds would train on later rows than they validate; use validation.")
        return self

    @property
    def is_split_automatic(self) -> bool:
        return self.split is None and self.group is None and self.order_by is None

    @property
    def is_ordered(self) -> bool:
        return self.split == "order" or self.order_by is not None

    @property
    def dialect(self) -> Dialect:
        return Dialect(**{name: getattr(self, name) for name in Dialect.model_fields})


def is_url(text: str) -> bool:
    """Whether `text` has a scheme, such as https:// or s3://."""
    return re.match(r"(?i)[a-z][a-z0-9+.-]+://", text) is not None


def expand_paths(paths: TablePaths, base_directory: Path) -> list[str]:
    """Returns each file once, joined to `base_directory`, with a pattern's matches sorted. URLs are kept."""
    files: list[str] = []
    for path in [paths] if isinstance(paths, str) else paths:
        if is_url(path):
            files.append(path)
            continue
        pattern = Path(path).expanduser()
        # A file name may itself contain a bracket.
        if (base_directory / pattern).exists() or glob.escape(path) == path:
            files.append(str(base_directory / pattern))
            continue
        # Unlike Path.glob, this takes absolute patterns and skips hidden files.
        names = glob.glob(str(pattern), root_dir=base_directory, recursive=True)  # noqa: PTH207
        names.sort(key=_split_digits)
        if not (matches := [str(file) for name in names if (file := base_directory / name).is_file()]):
            raise InputError(f"No file matches {base_directory / pattern}.")
        files += matches
    return list(dict.fromkeys(files))


def _split_digits(name: str) -> list[str | int]:
    """Natural sort key, so that part2.csv precedes part10.csv."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
