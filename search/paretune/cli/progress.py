"""What `run` shows: the table's schema, the progress, a report that refreshes, and the front."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from paretune.cli.summary import make_front_table, make_plain_console, print_summary
from paretune.formatting import escape_control_characters, format_number
from paretune.reporting import write_page
from paretune.reporting.metrics import format_count
from paretune.search.budget import STARTUP_SECONDS, Budget
from paretune.storage.run import Run

if TYPE_CHECKING:
    from paretune.execution.status import Progress

_MAX_NAME_COUNT = 8
_MAX_ROW_COUNT = 8
_FRAME_SECONDS = 0.5
_LINE_SECONDS = 10
_PAGE_SECONDS = 30
_MAX_PAGE_TIME_FRACTION = 0.02


class ProgressDisplay:
    def __init__(self, run: Run, budget: Budget, expected_node_count: int | None, *, quiet: bool) -> None:
        self._run, self._budget, self._expected_node_count = run, budget, expected_node_count
        self._console = make_plain_console(quiet=quiet)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._update_time, self._stage = -math.inf, ""
        self._page_time = time.monotonic() + _PAGE_SECONDS
        self._rate_origin: tuple[float, int] | None = None  # the time and trial count when work began

    def __enter__(self) -> Self:
        for line in self._describe_run():
            self._print(line)
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def update(self, progress: Progress) -> None:
        now, stage = time.monotonic(), progress.stage.split()[0]
        if progress.worker_count and self._rate_origin is None:
            self._rate_origin = (now, progress.trial_count)
        if now > self._page_time and progress.trial_count:
            write_page(Run(self._run.directory), is_live=True)
            self._page_time = now + max(_PAGE_SECONDS, (time.monotonic() - now) / _MAX_PAGE_TIME_FRACTION)
        interval = _FRAME_SECONDS if self._console.is_terminal else _LINE_SECONDS
        if stage == self._stage and now < self._update_time + interval:
            return
        self._update_time, self._stage = now, stage
        objectives, budget, line = self._run.info.objectives, self._budget, self._format_progress(progress)
        if self._console.is_terminal:
            fraction = max(progress.trial_count / budget.trial_limit, budget.elapsed_seconds / budget.seconds)
            table = [make_front_table(progress.front[:_MAX_ROW_COUNT], self._run)] if progress.front else []
            self._live.update(Group(line, ProgressBar(1, fraction, width=60), "", *table), refresh=True)
        else:
            best = [
                f"{o.key} {format_number(t.values[o.key], 4)}"
                for t in progress.front[:1]
                for o in objectives[:3]
            ]
            self._print(line + (f"; best so far {', '.join(best)}" if best else ""))

    def print_result(self, run: Run) -> None:
        print_summary(run, self._console)
        if not run.is_finished:
            self._print("Repeat the command to resume.")

    def _print(self, line: str) -> None:
        self._console.print(escape_control_characters(line), soft_wrap=True)

    def _describe_run(self) -> list[str]:
        info, counts = self._run.info, self._run.info.row_counts
        names_by_kind, names_by_reason = defaultdict(list), defaultdict(list)
        for column in info.inputs:
            names_by_kind[column.kind].append(column.name)
        for name, reason in info.ignored_columns.items():
            names_by_reason[reason].append(name)
        heads = [f"{head.name} ({head.kind}, {head.objective})" for head in info.heads]
        lines = [
            f"{info.table}: {counts['all']:,} rows, {counts['test']:,} of them for testing. Split {info.split}.",
            *(f"Inputs ({kind}): {_join_names(names)}" for kind, names in names_by_kind.items()),
            f"Heads: {_join_names(heads)}",
            *(f"Left out {_join_names(names)}: {reason}." for reason, names in names_by_reason.items()),
            *info.notes,
        ]
        if objectives := self._run.config.objectives:
            lines = [
                f"{info.table}: {_join_names([f'{direction} {key}' for key, direction in objectives.items()])}"
            ]
        if self._run.records:
            lines.append(f"Resuming after {format_count(len(self._run.records), 'trial')}.")
        if self._budget.seconds < STARTUP_SECONDS:
            lines.append(
                f"--time {self._budget.seconds:g}s is below the {STARTUP_SECONDS:g} s or so that starting the"
                " workers takes. The run will take longer, and end after its first trials."
            )
        return lines

    def _format_progress(self, progress: Progress) -> str:
        budget, expected = self._budget, self._expected_node_count
        limit = f"/{budget.trial_limit:,}" if math.isfinite(budget.trial_limit) else ""
        parts = [
            f"{progress.trial_count:,}{limit} trials"
            if limit
            else format_count(progress.trial_count, "trial")
        ]
        parts += [format_count(progress.worker_count, "worker")]
        if expected or progress.node_count > 1:
            parts += [f"{progress.node_count}{f'/{expected}' if expected else ''} nodes"]
        if math.isfinite(seconds_left := self._estimate_seconds_left(progress)):
            parts += [f"{timedelta(seconds=round(max(seconds_left, 0)))} left"]
        return f"{'interrupted, finishing' if budget.is_interrupted else progress.stage}: {', '.join(parts)}"

    def _estimate_seconds_left(self, progress: Progress) -> float:
        origin_time, origin_count = self._rate_origin or (0, progress.trial_count)
        remaining_count = self._budget.trial_limit - progress.trial_count
        if progress.trial_count == origin_count or remaining_count <= 0:
            return self._budget.seconds_left
        trial_seconds = (time.monotonic() - origin_time) / (progress.trial_count - origin_count)
        return min(self._budget.seconds_left, trial_seconds * remaining_count)


def _join_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - _MAX_NAME_COUNT
    return ", ".join(names[:_MAX_NAME_COUNT]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
