"""A run's state and front, as `status` and the end of `run` show them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from paretune.formatting import escape_control_characters, format_number
from paretune.reporting.alerts import get_alerts
from paretune.reporting.metrics import format_count
from paretune.reporting.models import get_reported_models
from paretune.reporting.summary import describe_unfitted_references
from paretune.reporting.summary import make_summary as summarize_models
from paretune.storage.records import ModelCard, TrialRecord
from paretune.storage.rows import make_front_row, make_trial_row
from paretune.storage.run import Run

_MAX_HEAD_COUNT = 4


def make_plain_console(**options: Any) -> Console:
    """Interprets no markup, and wraps no line unless it writes to a terminal."""
    console = Console(markup=False, emoji=False, highlight=False, **options)
    if not console.is_terminal:
        console.width = 10_000
    return console


def make_summary(run: Run) -> dict[str, Any]:
    cards = _get_current_cards(run)
    return {
        "state": "running" if run.is_running else "finished" if run.is_finished else "interrupted",
        "trials": len(run.records),
        "states": Counter(trial.state for trial in run.records),
        "recommended": next((card.name for card in cards if card.recommended), None),
        "front": [make_front_row(card, run.info) for card in cards]
        or [make_trial_row(t, run.info) for t in run.top_trials],
    }


def print_summary(run: Run, console: Console | None = None) -> None:
    console, summary, cards = console or make_plain_console(), make_summary(run), _get_current_cards(run)
    states = ", ".join(f"{count:,} {state}" for state, count in summary["states"].most_common())
    console.print(
        f"{escape_control_characters(run.directory)}: {summary['state']}, {format_count(len(run.records), 'trial')}"
        + (f" ({states})" if states else "")
    )
    if models := cards or run.top_trials:
        console.print(make_front_table(models, run))
    notes = [
        _describe_inlier_scores(card, run)
        for card in cards
        if card.recommended and card.test_without_outliers
    ]
    if cards:
        notes += _describe_gains(run)
    alerts = [f"Warning: {alert}" for alert in get_alerts(run)]
    for note in [*alerts, *notes, *(run.current_front.notes if run.current_front else ())]:
        console.print(escape_control_characters(note), soft_wrap=True)
    paths = next(({"Model ": run.get_model_path(card)} for card in cards if card.recommended), {})
    for label, path in (
        paths | {"Report": run.directory / "report.html", "Trials": run.directory / "trials.csv"}
    ).items():
        if path.exists():
            console.print(f"{label}  {escape_control_characters(path)}", soft_wrap=True)


def make_front_table(models: Sequence[TrialRecord | ModelCard], run: Run) -> Table:
    """A script's objectives have the names that it reports, such as val_loss."""
    objectives, is_script = run.info.objectives, bool(run.config.train)
    heads = [objective.key for objective in objectives if not objective.is_cost]
    keys = heads[:_MAX_HEAD_COUNT]
    test_keys = keys if any(isinstance(model, ModelCard) and model.test for model in models) else []
    costs = ["parameters", *(["latency_ms"] if models[0].latency_ms else [])]
    omitted_count = len(heads) - len(keys)
    table = Table(
        box=box.SIMPLE_HEAD,
        caption=f"{omitted_count} more heads are in the report." if omitted_count else None,
    )
    for title in (
        "model",
        *(key if is_script else f"val {key}" for key in keys),
        *(f"test {key}" for key in test_keys),
        *costs,
        "",
    ):
        table.add_column(
            escape_control_characters(title), justify="right" if title else "left", overflow="fold"
        )
    for model in models:
        test = model.test if isinstance(model, ModelCard) else {}
        table.add_row(
            model.name if isinstance(model, ModelCard) else str(model.number),
            *(format_number(model.validation.get(key), 4) for key in keys),
            *(format_number(test.get(key), 4) for key in test_keys),
            *(format_number(model.values.get(key), 1 if key == "parameters" else 3) for key in costs),
            "recommended" if isinstance(model, ModelCard) and model.recommended else "",
        )
    return table


def _get_current_cards(run: Run) -> list[ModelCard]:
    return run.current_front.models if run.current_front else []


def _describe_gains(run: Run) -> list[str]:
    if (summary := summarize_models(run, get_reported_models(run))) is None:
        return []
    lines = [f"Against {r.title}: {r.description}." for r in summary.references if r.name != "dummy"]
    lines += ["The recommended model is the baseline network."] * summary.is_baseline
    for gain in filter(None, [summary.search_gain, summary.stopped_baseline_gain]):
        lines.append(
            f"{gain.title.capitalize()} is still the best in the search."
            if gain.reference.number == gain.best_trial
            else f"Best trial against {gain.title}, by search scores: {gain.description}."
        )
    return [*lines, *describe_unfitted_references(summary)]


def _describe_inlier_scores(card: ModelCard, run: Run) -> str:
    keys = [objective.key for objective in run.info.objectives if objective.key in card.test_without_outliers]
    scores = ", ".join(f"{key} {format_number(card.test_without_outliers[key], 4)}" for key in keys)
    return f"Without the suspected outliers among the test labels, the recommended model scores {scores}."
