"""A run directory, opened for reading. That is safe during a search, and runs no code from the directory."""

import json
import re
import sqlite3
import warnings
import zipfile
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from paretune.config.constraint import Constraint
from paretune.config.loading import parse_resolved_config, read_document
from paretune.config.overrides import TABLE_KEYS
from paretune.config.schema import ResolvedConfig
from paretune.errors import DamagedFileWarning, InputError
from paretune.io.filesystems import redact_url
from paretune.storage import migrations
from paretune.storage.ranking import get_rankable_trials, select_front
from paretune.storage.records import Diagnostics, Front, ModelCard, RunInfo, TrialRecord
from paretune.storage.recovery import recover_front, recover_trials
from paretune.storage.rows import Row, make_front_row, make_trial_row
from paretune.storage.study import read_trials

if TYPE_CHECKING:
    from pandas import DataFrame


class Run:
    """What `paretune.run` and `paretune.status` return. Each file is read on first use.

    Attributes:
        directory: The run directory.
        trials: A DataFrame with the contents of trials.csv.
        front: A DataFrame with the contents of front.csv.
    """

    def __init__(self, directory: str | PathLike[str]) -> None:
        self.directory = Path(directory)
        self.damaged_files: set[str] = set()  # those found so far, whose contents were derived
        path = self.directory / "run.json"
        if not path.is_file():
            raise InputError(f"{self.directory} is not a run directory: it has no run.json.")
        try:
            document = json.loads(path.read_bytes())
            is_newer = document["format"] > migrations.FORMAT_VERSION
            if not is_newer:
                self.info = RunInfo.model_validate(migrations.upgrade_run_info(document))
        except ValueError, LookupError, TypeError:
            raise InputError(
                f"{self.directory} is not a run directory: {path} is damaged, or is not paretune's."
            ) from None
        if is_newer:
            raise InputError(
                f"{self.directory} has format {document['format']}, but this release reads up to"
                f" {migrations.FORMAT_VERSION}. Upgrade paretune."
            )
        self.info.command = _redact_urls(self.info.command)

    @cached_property
    def config(self) -> ResolvedConfig:
        document = migrations.upgrade_config(read_document(self.directory / "space.yaml"))
        data = document.get("data", {})
        data |= {key: _redact_urls(data[key]) for key in TABLE_KEYS if isinstance(data.get(key), str)}
        return parse_resolved_config(document)

    @property
    def search_row_fraction(self) -> float:
        """The part of the training rows that a trial trains on."""
        row_count = self.info.row_counts["training"]
        return min(self.config.search.rows / row_count, 1) if self.config.search.rows else 1

    @cached_property
    def constraints(self) -> list[Constraint]:
        return [Constraint.parse(text) for text in self.config.search.limits]

    @cached_property
    def records(self) -> list[TrialRecord]:
        study_path, table_path = self.directory / "study.db", self.directory / "trials.csv"
        if not study_path.exists() and not table_path.exists():
            return []
        try:
            return read_trials(study_path)
        except (sqlite3.DatabaseError, ValueError) as error:
            if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL):
                raise
            problem = f"{study_path} is {'damaged' if study_path.exists() else 'missing'}"
        try:
            records = recover_trials(table_path, self.info, self.config)
        except OSError, LookupError, ValueError:
            raise InputError(f"{problem}, and its trials cannot be read from {table_path} either.") from None
        self._warn("study.db", f"{problem}. Its {len(records):,} trials were read from trials.csv.")
        return records

    @cached_property
    def saved_front(self) -> Front | None:
        """The exported models, or None until a search has first ended."""
        path = self.directory / "front.json"
        if not path.exists():
            return None
        try:
            return Front.model_validate(migrations.upgrade_front(json.loads(path.read_bytes())))
        except ValueError, LookupError, TypeError:
            trial_count = len(self.records)
        try:
            front = recover_front(self.directory, self.info, trial_count)
        except OSError, ValueError:
            self._warn("front.json", f"{path} is damaged, and so are the cards under models/.")
            return None
        self._warn("front.json", f"{path} is damaged. The front was read from the cards under models/.")
        return front

    @property
    def current_front(self) -> Front | None:
        """The exported models, unless they are those of an interrupted search that has more trials now."""
        front = self.saved_front
        return front if front and (front.is_final or front.trial_count == len(self.records)) else None

    @property
    def is_finished(self) -> bool:
        front = self.saved_front
        return front is not None and front.is_final and front.trial_count == len(self.records)

    @property
    def is_running(self) -> bool:
        from paretune.storage.lock import is_locked

        return is_locked(self.directory)

    @property
    def cards(self) -> list[ModelCard]:
        if self.saved_front is None:
            raise InputError(f"{self.directory} has no exported model. Let the search end, or repeat `run`.")
        return self.saved_front.models

    @cached_property
    def top_trials(self) -> list[TrialRecord]:
        """The front by the search's own scores, lowest scalarized error first."""
        trials = get_rankable_trials(self.records)
        return select_front(trials, self.info.objectives, self.constraints, self.config.search.front_size)

    def get_model_path(self, card: ModelCard) -> Path:
        return self.directory / "models" / card.name / "model.keras"

    def find_damaged_models(self) -> list[ModelCard]:
        cards = self.saved_front.models if self.saved_front else []
        return [card for card in cards if not zipfile.is_zipfile(self.get_model_path(card))]

    def load_diagnostics(self, card: ModelCard) -> Diagnostics:
        path = self.get_model_path(card).with_name("evidence.json")
        try:
            return Diagnostics.model_validate(migrations.upgrade_diagnostics(json.loads(path.read_bytes())))
        except ValueError:
            warnings.warn(f"{path} is damaged, so the report has no plots of it.", DamagedFileWarning, 2)
            return Diagnostics()

    @property
    def trials(self) -> DataFrame:
        return _to_frame([make_trial_row(trial, self.info) for trial in self.records])

    @property
    def front(self) -> DataFrame:
        cards = self.saved_front.models if self.saved_front else []
        return _to_frame([make_front_row(card, self.info) for card in cards])

    def _warn(self, name: str, message: str) -> None:
        self.damaged_files.add(name)
        warnings.warn(f"{message} `paretune run` rebuilds it.", DamagedFileWarning, stacklevel=4)

    def __fspath__(self) -> str:
        return str(self.directory)

    def __repr__(self) -> str:
        return f"Run({str(self.directory)!r})"


def _redact_urls(text: str) -> str:
    """Format 1 stored a URL with its password and query string."""
    return re.sub(r"(?i)https?://[^\s']+", lambda match: redact_url(match[0]), text)


def _to_frame(rows: list[Row]) -> DataFrame:
    from pandas import DataFrame

    return DataFrame(rows)
