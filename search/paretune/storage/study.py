"""study.db: the record of a search's finished trials, as an Optuna study.

Each trial's full record is a user attribute. It is written through Optuna's API, and read with one SQL
query, which spares `status` and `predict` the second that importing Optuna's storage takes.
"""

import json
import sqlite3
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paretune.config.constraint import Constraint
from paretune.config.distributions import Distribution, Range, get_choices
from paretune.config.search_space import SearchSpace, format_value
from paretune.io.files import replace_atomically
from paretune.storage.migrations import upgrade_trial
from paretune.storage.records import RunInfo, TrialRecord
from paretune.storage.study_process import StudyProcess

if TYPE_CHECKING:
    from optuna import Study
    from optuna.distributions import BaseDistribution
    from optuna.storages import RDBStorage
    from optuna.trial import FrozenTrial

_RECORD_KEY = "paretune"
_OPTUNA_STATES = {"complete": "COMPLETE", "stopped": "PRUNED", "diverged": "PRUNED", "failed": "FAIL"}
_MAX_VIOLATION = 1e30
_PROCESS_START_SECONDS = 0.5  # a `StudyProcess` is started once writing has cost as much as its start


def read_trials(path: Path) -> list[TrialRecord]:
    """Raises sqlite3.DatabaseError if the file is missing or damaged."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", timeout=60, uri=True)) as database:
        query = "SELECT value_json FROM trial_user_attributes WHERE key = ? ORDER BY trial_id"
        rows = database.execute(query, [_RECORD_KEY]).fetchall()
    return [TrialRecord.model_validate(upgrade_trial(json.loads(text))) for (text,) in rows]


def to_optuna_distribution(distribution: Distribution) -> BaseDistribution:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if (choices := get_choices(distribution)) is not None:
        return CategoricalDistribution([format_value(choice) for choice in choices])
    assert isinstance(distribution, Range)
    low, high = distribution.min, distribution.round_value(distribution.max)
    if distribution.is_integer:
        return IntDistribution(int(low), int(high), distribution.log, int(distribution.step or 1))
    return FloatDistribution(low, high, distribution.log, distribution.step)


def get_violations(trial: TrialRecord, constraints: Sequence[Constraint]) -> dict[str, float]:
    """Optuna counts a trial without constraint values as feasible, so a diverged one violates them all."""
    values = {} if trial.state == "diverged" else trial.values
    return {limit.text: min(limit.get_violation(values), _MAX_VIOLATION) for limit in constraints}


class StudyWriter:
    """Appends finished trials, so that Optuna's trial numbers are those of the records.

    The baseline is number 0 but may finish at any time, so a waiting trial reserves that number.
    """

    def __init__(
        self,
        path: Path,
        info: RunInfo,
        space: SearchSpace,
        constraints: Sequence[Constraint],
        records: Sequence[TrialRecord],
        *,
        must_rebuild: bool = False,
    ) -> None:
        import optuna

        self._info, self._constraints = info, constraints
        self._process: StudyProcess | None = None
        self._write_seconds = 0.0
        self._distributions = {name: to_optuna_distribution(entry) for name, entry in space.searched.items()}
        self._has_baseline = space.get_baseline() is not None
        with _unwrap_storage_errors():
            if must_rebuild or not path.exists():
                self._create(path, records)
            self._storage = _open_storage(path)
            self._study = optuna.load_study(study_name=None, storage=self._storage)
            self._study_id = self._storage.get_study_id_from_name(self._study.study_name)
            if records and records[0].is_baseline:  # a kill can fall between its transactions
                self._finish_baseline(records[0])

    def add(self, record: TrialRecord, *, may_defer: bool = False) -> None:
        """With `may_defer`, the commit can follow later: see `count_pending`."""
        if may_defer and not record.is_baseline and self._write_seconds >= _PROCESS_START_SECONDS:
            self._process = self._process or StudyProcess(self._storage.url)
            self._process.add(self._to_frozen_trial(record))
            return
        self.count_pending(should_wait=True)
        start_time = time.monotonic()
        with _unwrap_storage_errors():
            if record.is_baseline:
                self._finish_baseline(record)
            else:
                self._study.add_trial(self._to_frozen_trial(record))
        self._write_seconds += time.monotonic() - start_time

    def count_pending(self, *, should_wait: bool) -> int:
        """How many of the latest trials are not committed yet."""
        if self._process is None:
            return 0
        self._process.poll(should_wait=should_wait)
        return self._process.pending_count

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _create(self, path: Path, records: Sequence[TrialRecord]) -> None:
        import optuna

        objectives = self._info.objectives
        directions: list[Any] = ["maximize" if objective.maximize else "minimize" for objective in objectives]
        with replace_atomically(path) as partial:
            storage = _open_storage(partial)
            study: Study = optuna.create_study(
                storage=storage, study_name=self._info.name, directions=directions
            )
            with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
                study.set_metric_names([objective.key for objective in objectives])
            if self._has_baseline and not (records and records[0].is_baseline):
                study.enqueue_trial({})
            study.add_trials(map(self._to_frozen_trial, records))
            storage.engine.dispose()
            path.with_name(f"{path.name}-journal").unlink(missing_ok=True)

    def _finish_baseline(self, record: TrialRecord) -> None:
        from optuna.trial import TrialState

        storage, frozen = self._storage, self._to_frozen_trial(record)
        trial_id = storage.get_trial_id_from_study_id_trial_number(self._study_id, 0)
        if storage.get_trial(trial_id).state.is_finished():
            return
        storage.set_trial_state_values(trial_id, TrialState.RUNNING)
        for key, value in frozen.system_attrs.items():
            storage.set_trial_system_attr(trial_id, key, value)
        storage.set_trial_user_attr(trial_id, _RECORD_KEY, frozen.user_attrs[_RECORD_KEY])
        storage.set_trial_state_values(trial_id, frozen.state, frozen.values)

    def _to_frozen_trial(self, record: TrialRecord) -> FrozenTrial:
        import optuna

        # A baseline need not lie inside the distributions, so the study holds no parameters for it.
        distributions: Mapping[str, BaseDistribution] = {} if record.is_baseline else self._distributions
        distributions = {name: distributions[name] for name in distributions if name in record.params}
        is_complete = record.state == "complete"
        trial = optuna.trial.create_trial(
            state=optuna.trial.TrialState[_OPTUNA_STATES[record.state]],
            values=[record.values[objective.key] for objective in self._info.objectives]
            if is_complete
            else None,
            params={name: format_value(record.params[name]) for name in distributions},
            distributions=distributions,
            user_attrs={_RECORD_KEY: record.model_dump(mode="json")},
            constraints=get_violations(record, self._constraints),
        )
        assert trial.datetime_complete
        trial.datetime_start = trial.datetime_complete - timedelta(seconds=record.seconds)
        return trial


def _open_storage(path: Path) -> RDBStorage:
    from optuna.storages import RDBStorage
    from sqlalchemy import URL

    url = URL.create("sqlite", database=str(path.absolute())).render_as_string()
    return RDBStorage(url, engine_kwargs={"connect_args": {"timeout": 60}})


@contextmanager
def _unwrap_storage_errors() -> Iterator[None]:
    """Optuna and SQLAlchemy each wrap SQLite's error, which is the one that names the cause."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, sqlite3.OperationalError):
            cause = cause.__cause__
        raise cause or error from None
