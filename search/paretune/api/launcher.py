"""What `run` and `refit` share: lock the run directory, run the pipeline, and report."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from paretune.api.results import status
from paretune.config.schema import Config
from paretune.errors import InputError, translate_disk_errors
from paretune.process import restore_environment
from paretune.user_code import UserCode

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler
    from ray.tune import Callback

    from paretune.storage.directory import RunPlan, SearchRequest
    from paretune.storage.run import Run


@dataclass(frozen=True)
class Launcher:
    """The fields after `code` are the arguments of `paretune.run` with those names."""

    config: Config
    code: UserCode
    start_time: float
    address: str | None = None
    sampler: BaseSampler | None = None
    callbacks: Sequence[Callback] = ()
    expect_nodes: int | None = None
    quiet: bool = False
    storage: str | Path | None = None
    wait_for_workers: bool = False

    def __post_init__(self) -> None:
        """Refuses invalid arguments before any worker starts."""
        if self.config.search.sampler == "custom" and not hasattr(self.sampler, "sample_relative"):
            detail = "only Python can pass one" if self.sampler is None else f"got {self.sampler!r}"
            raise InputError(f"sampler: expected a built-in name or an Optuna sampler, but {detail}.")
        if invalid := [callback for callback in self.callbacks if not hasattr(callback, "on_trial_result")]:
            raise InputError(f"callbacks: expected ray.tune.Callback objects, but got {invalid[0]!r}.")
        if self.address and self.address.startswith("ray://"):
            raise InputError(
                f"--address {self.address} is a Ray Client address, which cannot run a search. Run the command on a"
                " node of the cluster with --address auto, or use `paretune cluster submit`."
            )
        if self.wait_for_workers and not self.address:
            raise InputError("--wait-for-workers needs the --address of a cluster.")
        if "mlflow" in self.config.search.log and not importlib.util.find_spec("mlflow"):
            raise InputError("--log mlflow needs MLflow. Install it with: pip install mlflow")

    def launch(
        self,
        directory: Path,
        make_request: Callable[[], SearchRequest],
        make_plan: Callable[[SearchRequest, float], RunPlan],
    ) -> Run:
        """`make_request` reads the table. `make_plan` also gets the planned seconds, and a resume skips it."""
        from paretune.execution.runtime import prestart_workers

        # A resume may have nothing left to do, and a script has no table to read meanwhile.
        should_prestart = not (self.config.train or (directory / "run.json").exists())
        prestart = prestart_workers(self.config.search, self.address) if should_prestart else nullcontext()
        with restore_environment(), prestart:  # libraries set variables when they are imported
            return self._run_and_report(directory, make_request, make_plan)

    def _run_and_report(
        self,
        directory: Path,
        make_request: Callable[[], SearchRequest],
        make_plan: Callable[[SearchRequest, float], RunPlan],
    ) -> Run:
        from paretune.cli.progress import ProgressDisplay
        from paretune.cluster.storage import keep_in_storage
        from paretune.execution.pipeline import SearchOptions, run_pipeline
        from paretune.reporting import write_report
        from paretune.search.budget import Budget
        from paretune.storage.directory import create_or_resume_run, load_dataset

        search = self.config.search
        budget = Budget.from_config(search, self.start_time)
        options = SearchOptions(
            search, self.code, budget, self.address, self.sampler, self.callbacks, self.wait_for_workers
        )
        request = make_request()
        open_run = create_or_resume_run(
            directory, request, lambda: make_plan(request, budget.planned_seconds)
        )
        with translate_disk_errors(directory), keep_in_storage(self.storage, directory, open_run) as stored:
            # A resume keeps the rows and the split of the first start.
            dataset = None
            if request.problem:
                dataset = load_dataset(stored) if stored.records else request.problem.dataset
                dataset = dataset.limit_search_rows(stored.config.search.rows)
            with ProgressDisplay(stored, budget, self.expect_nodes, quiet=self.quiet) as display:
                run_pipeline(stored, dataset, options, display.update)
            stored = status(directory)
            if stored.records:
                write_report(stored)
        display.print_result(stored)
        if budget.is_interrupted and not (stored.is_finished and len(stored.records) >= budget.trial_limit):
            raise KeyboardInterrupt
        return stored
