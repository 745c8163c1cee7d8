"""Fits scikit-learn's reference models beside the search, in a process that can be ended at any moment."""

import logging
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from paretune.data.dataset import Dataset
from paretune.metrics.scoring import Scorer
from paretune.search.budget import Budget
from paretune.selection.references import ReferenceFit, ReferenceTask, compare_references, make_reference_task
from paretune.storage.front import ExportedModel

_logger = logging.getLogger(__name__)
_LOWEST_PRIORITY = 19
_RESERVED_SECONDS = 3.0  # of `--time`, for the work after the comparison
_STARTUP_SECONDS = 10.0


@dataclass(frozen=True)
class ReferenceProcess:
    task: ReferenceTask | None
    process: subprocess.Popen[bytes] | None
    output: IO[bytes]
    budget: Budget
    may_wait: bool

    def add_references(self, scorer: Scorer, model: ExportedModel) -> None:
        """Compares `model` with the fits that have finished, and stores the result in its card."""
        if model.held_out:
            fits = self._collect_fits()
            model.card.references = compare_references(scorer, model.card, model.held_out, self.task, fits)

    def _collect_fits(self) -> list[ReferenceFit]:
        if self.task is None or self.process is None:
            return []
        if self.may_wait and not self.budget.is_interrupted:
            timeout = min(
                self.budget.seconds_left - _RESERVED_SECONDS, self.task.cpu_seconds + _STARTUP_SECONDS
            )
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(max(timeout, 0))
        self.process.kill()
        self.process.wait()
        fits = []
        self.output.seek(0)
        with suppress(EOFError, pickle.UnpicklingError):  # at the end, or at a fit that the kill cut off
            while True:
                fits.append(pickle.load(self.output))
        return fits


@contextmanager
def start_reference_process(
    dataset: Dataset, budget: Budget, *, reevaluates: bool
) -> Iterator[ReferenceProcess]:
    """Without re-evaluation a run is meant to be fast, so the process gets only idle time, and no wait."""
    task = make_reference_task(dataset, budget, reevaluates=reevaluates)
    # Files without names hold the user's rows no longer than the two processes live.
    with ExitStack() as stack:
        source, output, errors = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        process = None
        if task:
            pickle.dump(task, source)
            source.seek(0)
            environment = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "paretune.selection.reference_models"],
                stdin=source,
                stdout=output,
                stderr=errors,
                env=os.environ | environment | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                process_group=0,  # Ctrl-C is for the driver
            )
            stack.callback(_stop_process, process, errors)
            if not reevaluates:
                with suppress(ProcessLookupError):
                    os.setpriority(os.PRIO_PROCESS, process.pid, _LOWEST_PRIORITY)
        yield ReferenceProcess(task, process, output, budget, may_wait=reevaluates)


def _stop_process(process: subprocess.Popen[bytes], errors: IO[bytes]) -> None:
    process.kill()
    if process.wait() > 0:
        errors.seek(0)
        _logger.warning("Fitting the reference models failed:\n%s", errors.read().decode(errors="replace"))
