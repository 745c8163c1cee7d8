"""One start of a run, stage by stage: search, re-evaluate, refit, export."""

import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from paretune.config.schema import BUDGET_KEYS, SearchConfig
from paretune.data.dataset import Dataset
from paretune.errors import RunError
from paretune.execution.runtime import log_to_file
from paretune.io.files import write_atomically
from paretune.metrics.scoring import Scorer
from paretune.search.budget import Budget, TimePolicy
from paretune.search.refit import describe_source_trials
from paretune.storage.directory import upgrade_directory
from paretune.storage.front import save_front
from paretune.storage.run import Run
from paretune.storage.trial_store import TrialStore, write_trials
from paretune.training.jobs import ScriptContext, WorkerContext
from paretune.user_code import UserCode

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler
    from ray.tune import Callback

    from paretune.execution.references import ReferenceProcess
    from paretune.execution.status import Progress
    from paretune.search.stages import Executor


@dataclass(frozen=True)
class SearchOptions:
    """What one start is given besides its run directory. None of it is stored."""

    search: SearchConfig  # its `BUDGET_KEYS` replace those of the first start
    code: UserCode
    budget: Budget
    address: str | None = None
    sampler: BaseSampler | None = None
    callbacks: Sequence[Callback] = ()
    wait_for_workers: bool = False


def run_pipeline(
    run: Run, dataset: Dataset | None, options: SearchOptions, on_progress: Callable[[Progress], None]
) -> None:
    """`dataset` is None for a script."""
    may_add_trials = not (
        run.is_finished and (options.budget.is_default or len(run.records) >= options.budget.trial_limit)
    )
    if not (may_add_trials or run.damaged_files or run.find_damaged_models()):
        return
    with log_to_file(run.directory / "run.log"), ExitStack() as stack:
        from paretune.execution.executor import RayExecutor
        from paretune.execution.references import start_reference_process
        from paretune.execution.tracking import create_trackers
        from paretune.search.search_stage import SearchStage
        from paretune.selection.distillation import should_distill

        store = stack.enter_context(closing(TrialStore(run)))
        upgrade_directory(run)
        if "front.json" in run.damaged_files and run.saved_front:
            save_front(run, run.saved_front, [])
        splits = dataset.get_splits("search") if dataset else []
        reevaluates = dataset is not None and run.config.search.finals
        policy = TimePolicy(
            options.budget,
            run.info,
            len(splits) or 1,
            reevaluates=reevaluates,
            row_fraction=run.search_row_fraction,
        )
        policy.distills = should_distill(run)
        trackers = create_trackers(options.search.log, run)
        stage = SearchStage(store, splits, policy, options.sampler, trackers)
        if job := may_add_trials and stage.ask():
            stage.requeue(job)
        elif run.is_finished and not run.find_damaged_models():
            return
        context, references = _make_context(run, dataset, options), None
        if dataset:
            references = stack.enter_context(
                start_reference_process(dataset, options.budget, reevaluates=reevaluates)
            )
        executor = stack.enter_context(RayExecutor(context, store, policy, options, on_progress))
        stack.enter_context(_handle_interrupts(options.budget))
        if job:
            executor.run_search(stage)
        stage.finish()
        write_trials(run, store.trials)
        _update_front(
            store,
            Scorer.from_config(dataset, run.config, options.code) if dataset else None,
            policy,
            executor,
            references,
        )
        if (finished := Run(run.directory)).is_finished:
            for tracker in trackers:
                tracker.log_front(finished)


def _update_front(
    store: TrialStore,
    scorer: Scorer | None,
    policy: TimePolicy,
    executor: Executor,
    references: ReferenceProcess | None,
) -> None:
    from paretune.selection.front import (
        build_front,
        build_script_front,
        remove_lost_models,
        reproduce_model,
        should_replace_front,
    )

    run, saved, budget = store.run, store.run.saved_front, policy.budget
    if budget.is_interrupted and (not store.top_trials or (saved and saved.is_final)):
        return
    if not store.top_trials:
        errors = [trial.error for trial in store.trials if trial.error]
        if not errors and any(trial.state == "stopped" for trial in store.trials):
            errors = ["A pruned trial of a script saves none. Repeat the command with more --trials."]
        diverged = f"All {len(store.trials)} trials diverged. Try a lower learning_rate."
        raise RunError(f"No trial gave a model. {errors[0]}" if errors else diverged)
    for card in run.find_damaged_models() if saved and saved.is_final else ():
        if scorer and (file := reproduce_model(run, card, scorer, executor)):
            write_atomically(run.get_model_path(card), file)
    lost = run.find_damaged_models()
    if saved and saved.is_final and not lost and saved.trial_count == len(store.trials):
        return
    saved = remove_lost_models(run, saved, lost) if saved else None
    if scorer:
        front, models = build_front(store, scorer, policy, executor)
    else:
        front, models = build_script_front(store, is_final=not budget.is_interrupted)
    front.notes += describe_source_trials(run, store.trials)
    if saved is None or should_replace_front(run, saved, front):
        if scorer and references:
            references.add_references(scorer, next(model for model in models if model.card.recommended))
        save_front(run, front, models)
    elif front.is_final:
        note = (
            "The later trials gave no better front on the validation rows, so the earlier models were kept."
        )
        update = {"trial_count": len(store.trials), "notes": list(dict.fromkeys([*saved.notes, note]))}
        save_front(run, saved.model_copy(update=update), [])


def _make_context(run: Run, dataset: Dataset | None, options: SearchOptions) -> WorkerContext | ScriptContext:
    budgets: dict[str, Any] = {key: getattr(options.search, key) for key in BUDGET_KEYS}
    config = run.config.model_copy(update={"search": run.config.search.model_copy(update=budgets)})
    if dataset:
        return WorkerContext(dataset, config, options.code)
    # A script's epochs can take any time, so only a timeout that the user gave applies to them.
    has_timeout = "worker_timeout" in options.search.model_fields_set
    timeout = options.search.worker_timeout if has_timeout else math.inf
    return ScriptContext(config, options.code, run.info.script_metrics, timeout)


@contextmanager
def _handle_interrupts(budget: Budget) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM ends the search gracefully, and the second ends it at once."""

    def interrupt(number: int, frame: object) -> None:
        if budget.is_interrupted:
            raise KeyboardInterrupt
        budget.is_interrupted = True

    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
