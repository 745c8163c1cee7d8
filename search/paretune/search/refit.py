"""A refit is a run on a new table whose only trials are fixed: those behind another run's models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from paretune.config.data import Dialect
from paretune.config.loading import to_document
from paretune.config.schema import BUDGET_KEYS, Config, ResolvedConfig
from paretune.config.search_space import SearchSpace
from paretune.data.problem import Problem, TableSources, make_problem
from paretune.data.sources import Columns
from paretune.search.resplitting import exclude_previous_non_test_rows
from paretune.storage.directory import RunPlan
from paretune.storage.records import DISTILLED_PREFIX, ModelCard, RunSource, TrialRecord
from paretune.storage.run import Run

_SPLIT_KEYS = ("split", "group", "order_by")
_MIN_ROW_RATIO = 0.25


@dataclass(frozen=True)
class _SourcesWithFallback(TableSources):
    fallback: Dialect  # the previous table's, which resolves ambiguities as it does in `predict`

    def read(self, dialect: Dialect, fallback: Dialect | None = None) -> tuple[Columns, np.ndarray]:
        return super().read(dialect, self.fallback)


@dataclass(frozen=True)
class Refit:
    previous: Run
    trials: list[TrialRecord]
    allows_ensemble: bool
    distills: bool
    model: str | None  # see `RunSource.model`

    @classmethod
    def from_run(cls, previous: Run, selected: ModelCard | TrialRecord | None) -> Refit:
        """Without `selected`, the whole front, with the recommended model first in case the time runs out."""
        models: Sequence[ModelCard | TrialRecord] = (
            [selected] if selected else sorted(previous.cards, key=lambda card: not card.recommended)
        )
        records = {trial.number: trial for trial in previous.records}
        numbers = [n for m in models for n in (m.trials if isinstance(m, ModelCard) else [m.number])]
        names = [model.name for model in models if isinstance(model, ModelCard)]
        return cls(
            previous,
            [records[number] for number in dict.fromkeys(numbers)],
            allows_ensemble=len(models) > 1 or not all(map(str.isdecimal, names)),
            distills=any(name.startswith(DISTILLED_PREFIX) for name in names),
            model=names[0] if selected and names and not names[0].isdecimal() else None,
        )

    @property
    def description(self) -> str:
        numbers = ", ".join(str(trial.number) for trial in self.trials)
        trials = f"{'trials' if len(self.trials) > 1 else 'trial'} {numbers}"
        return f"{f'model {self.model} ({trials})' if self.model else trials} of {self._previous_name}"

    @property
    def _previous_name(self) -> str:
        return self.previous.directory.resolve().name

    def make_document(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The previous space file without its table, its dialect and its budget. `options` will be added to it."""
        config, info = self.previous.config, self.previous.info
        document = to_document(config)
        data = {key: document["data"].get(key) for key in ("test", "weights")}
        # The default for these depends on the table's size.
        data |= {key: info.user_config.get(f"data.{key}") for key in ("validation", "folds")}
        if all(options.get(key) is None for key in _SPLIT_KEYS):
            data |= {key: document["data"].get(key) for key in _SPLIT_KEYS}
            if data["split"] == "random" and (info.format == 1 or "data.split" not in info.user_config):
                data["split"] = None  # a random split of the new table is checked for leakage again
        elif options.get("group") is None and options.get("split") != "random":
            data["group"] = config.data.group
        if options.get("order_by") or options.get("split") == "order":
            data["folds"] = None
        search = {
            key: value for key, value in document["search"].items() if key not in (*BUDGET_KEYS, "rows")
        }
        search |= {
            "early_stopping": False,
            "distill": self.distills,
            "worker_timeout": config.search.worker_timeout,
        }
        # No sampler is asked, but the grid sampler affects how parameters become a network.
        search["sampler"] = "grid" if config.search.sampler == "grid" else "random"
        return document | {
            "data": {key: value for key, value in data.items() if value is not None},
            "inputs": {column.name: column.kind for column in info.inputs},
            "other_columns": "ignore",
            "baseline": document.get("baseline") if self._needs_baseline() else None,
            "search": search,
        }

    def count_trials(self) -> int:
        return sum(not trial.is_baseline for trial in self.trials) + self._needs_baseline()

    def make_problem(self, config: Config, sources: TableSources) -> Problem:
        info = self.previous.info
        problem = make_problem(config, _SourcesWithFallback(sources.name, sources.entries, info.dialect))
        problem = exclude_previous_non_test_rows(problem, self.previous.directory)
        # Custom code was written for its run's conventions, which differ in format 1.
        inputs, heads = {c.name: c for c in info.inputs}, {c.name: c for c in info.heads}
        dataset = replace(
            problem.dataset,
            input_columns=[
                column.model_copy(update={"standardize": inputs.get(column.name, column).standardize})
                for column in problem.dataset.input_columns
            ],
            head_columns=[
                column.model_copy(update={"one_hot_loss_targets": heads[column.name].one_hot_loss_targets})
                for column in problem.dataset.head_columns
            ],
        )
        ignored_columns = {
            name: info.ignored_columns.get(name, f"{self._previous_name} does not use it")
            for name in problem.ignored_columns
        }
        notes = [*problem.notes, f"Refitting {self.description}, with no search."]
        if (row_count := len(dataset.weights)) < _MIN_ROW_RATIO * info.row_counts["all"]:
            notes.append(
                f"The table has {row_count:,} rows, but the epochs and batch sizes were chosen for"
                f" {info.row_counts['all']:,}, so the networks may be undertrained. `run --warm-start` adapts them."
            )
        return replace(problem, dataset=dataset, ignored_columns=ignored_columns, notes=notes)

    def make_plan(self, problem: Problem | None) -> RunPlan:
        assert problem is not None
        trials = [
            trial for trial in self.trials if not trial.is_baseline
        ]  # the pipeline starts a baseline itself
        source = RunSource(
            kind="refit",
            name=self._previous_name,
            trials=[trial.number for trial in trials],
            allows_ensemble=self.allows_ensemble,
            model=self.model,
        )
        config = ResolvedConfig.model_construct(**dict(problem.config))
        return RunPlan(config, [trial.params for trial in trials], source)

    def _needs_baseline(self) -> bool:
        """Whether it is one of the trials, or gives their layers the activations."""
        with_baseline = SearchSpace(self.previous.config)
        without_baseline = SearchSpace(self.previous.config.model_copy(update={"baseline": None}))
        return any(
            trial.is_baseline
            or with_baseline.to_trial_config(trial.params) != without_baseline.to_trial_config(trial.params)
            for trial in self.trials
        )


def describe_source_trials(run: Run, trials: Sequence[TrialRecord]) -> list[str]:
    """A note that maps the numbers of `trials` to those in the run that they came from."""
    if (source := run.info.source) is None:
        return []
    pairs = [
        f"{trial.number} is its {number}"
        for trial in sorted(trials, key=lambda trial: trial.number)
        for number, params in zip(source.trials, run.info.initial_params, strict=False)
        if trial.params == params and not trial.is_baseline
    ]
    action = "A refit of" if source.kind == "refit" else "A warm start from"
    return [f"{action} {source.name}: trial {', '.join(pairs)}."] if pairs else []
