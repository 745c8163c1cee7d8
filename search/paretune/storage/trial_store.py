"""The writer of a run's trials.

A checkpoint is written first, then the study, and deletions come last, so a kill at any point is safe.
"""

import shutil
import warnings
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paretune.config.search_space import SearchSpace
from paretune.errors import DamagedFileWarning
from paretune.io.files import format_csv_rows, format_csv_table, write_atomically
from paretune.storage.ranking import get_rankable_trials, rank_models, select_front
from paretune.storage.records import TrialRecord
from paretune.storage.rows import make_trial_row
from paretune.storage.run import Run
from paretune.storage.study import StudyWriter
from paretune.training.checkpoint import Checkpoint

_RUNNER_UP_COUNT = 12


class TrialStore:
    """Ranks a run's finished trials, and writes them to study.db, trials.csv and weights/.

    Attributes:
        trials: Every finished trial.
        front: The non-dominated ones, lowest scalarized error first.
        top_trials: The front and the runners-up. Only they and the baseline keep their checkpoints.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.trials = list(run.records)
        self.baseline = next((trial for trial in self.trials if trial.is_baseline), None)
        self.front: list[TrialRecord] = []
        self.top_trials: list[TrialRecord] = []
        self._study = self._open_study()
        self._may_defer = False
        self._pending: deque[tuple[TrialRecord, set[int]]] = deque()  # with the checkpoints to delete
        # A script's pruned trial saved no model, and cannot be trained again to the same point.
        self._rank(
            [
                trial
                for trial in self.trials
                if trial.state != "stopped"
                or not run.config.train
                or _get_checkpoint_path(run, trial.number).exists()
            ]
        )
        numbers = self._get_checkpoint_numbers()
        for path in (run.directory / "weights").glob("*.npz"):
            if path.stem.isdecimal() and int(path.stem) not in numbers:
                path.unlink()
        write_trials(run, self.trials)

    def add(self, trial: TrialRecord, checkpoint: Checkpoint | None) -> None:
        previous_numbers = self._get_checkpoint_numbers()
        self.baseline = trial if trial.is_baseline else self.baseline
        if trial.state == "complete" or (trial.state == "stopped" and checkpoint):
            self._rank([*self.top_trials, trial])
        numbers = self._get_checkpoint_numbers()
        if checkpoint and trial.number in numbers:
            write_atomically(_get_checkpoint_path(self.run, trial.number), checkpoint.to_bytes())
        self._study.add(trial, may_defer=self._may_defer)
        self.trials.append(trial)
        self._pending.append((trial, previous_numbers - numbers))
        self._process_commits(should_wait=False)

    @contextmanager
    def defer_commits(self) -> Iterator[None]:
        """Lets `add` return before the study has the trial. Report only what `get_committed` returns."""
        self._may_defer, is_interrupted = True, False
        try:
            yield
        except KeyboardInterrupt:
            is_interrupted = True
            raise
        finally:
            self._may_defer = False
            if not is_interrupted:  # an interrupt can leave half a message in the pipe
                self._process_commits(should_wait=True)

    def get_committed(self) -> tuple[int, list[TrialRecord]]:
        """The number of trials that would survive a kill now, and the part of `front` that is among them."""
        self._process_commits(should_wait=False)
        pending_numbers = {trial.number for trial, _ in self._pending}
        front = [trial for trial in self.front if trial.number not in pending_numbers]
        return len(self.trials) - len(self._pending), front

    def close(self) -> None:
        self._study.close()

    def _process_commits(self, *, should_wait: bool) -> None:
        """Does what must follow a trial's commit: its row of trials.csv, and the deletions."""
        pending_count = self._study.count_pending(should_wait=should_wait) if self._pending else 0
        while len(self._pending) > pending_count:
            is_first = len(self._pending) == len(self.trials)
            trial, obsolete_numbers = self._pending.popleft()
            row = make_trial_row(trial, self.run.info)
            with (self.run.directory / "trials.csv").open("a", encoding="utf-8", newline="") as file:
                file.write(format_csv_table([row]) if is_first else format_csv_rows([list(row.values())]))
            for number in obsolete_numbers:
                _get_checkpoint_path(self.run, number).unlink(missing_ok=True)

    def _open_study(self) -> StudyWriter:
        run, path = self.run, self.run.directory / "study.db"
        is_damaged = "study.db" in run.damaged_files
        if is_damaged and path.exists():
            shutil.copyfile(path, path.with_name("study.db.damaged"))
        # Format 1 reserved no trial for an unfinished baseline.
        lacks_baseline = run.config.baseline is not None and self.baseline is None and bool(self.trials)
        space, must_rebuild = SearchSpace(run.config), is_damaged or (lacks_baseline and run.info.format == 1)
        return StudyWriter(path, run.info, space, run.constraints, self.trials, must_rebuild=must_rebuild)

    def _rank(self, trials: list[TrialRecord]) -> None:
        objectives, constraints = self.run.info.objectives, self.run.constraints
        trials = get_rankable_trials(trials)
        self.front = select_front(trials, objectives, constraints, self.run.config.search.front_size)
        front_numbers = {trial.number for trial in self.front}
        others = [t for t in rank_models(trials, objectives, constraints) if t.number not in front_numbers]
        self.top_trials = self.front + others[:_RUNNER_UP_COUNT]

    def _get_checkpoint_numbers(self) -> set[int]:
        return {trial.number for trial in [*self.top_trials, self.baseline] if trial}


def load_checkpoint(run: Run, trial: TrialRecord) -> Checkpoint | None:
    """None if the trial has no checkpoint, or a damaged one."""
    path = _get_checkpoint_path(run, trial.number)
    try:
        return Checkpoint.read(path, [head.name for head in run.info.heads])
    except FileNotFoundError:
        return None
    except zipfile.BadZipFile, EOFError, LookupError, ValueError:
        outcome = "has no model" if run.config.train else "is trained again where its weights are needed"
        warnings.warn(f"{path} is damaged, so trial {trial.number} {outcome}.", DamagedFileWarning, 2)
        return None


def write_trials(run: Run, trials: list[TrialRecord]) -> None:
    rows = [make_trial_row(trial, run.info) for trial in sorted(trials, key=lambda trial: trial.number)]
    write_atomically(run.directory / "trials.csv", format_csv_table(rows))


def _get_checkpoint_path(run: Run, trial_number: int) -> Path:
    return run.directory / "weights" / f"{trial_number}.npz"
