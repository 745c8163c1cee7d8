"""Renders report.html: the templates, the payload, the scripts and plotly.js in one file."""

import base64
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic_core import to_json

from paretune.config.loading import to_document, to_yaml
from paretune.data.hints import WARNING
from paretune.reporting.alerts import find_score_gaps, format_names, get_alerts
from paretune.reporting.diagnostics import sort_naturally
from paretune.reporting.hyperparameters import MIN_TRIALS, Hyperparameters
from paretune.reporting.metrics import describe_metrics, format_count, format_score, format_to_error
from paretune.reporting.models import describe_reevaluation, format_model_name, get_reported_models
from paretune.reporting.payload import make_export_command, make_payload
from paretune.reporting.progress import compute_progress
from paretune.reporting.summary import describe_unfitted_references, make_summary
from paretune.storage.records import TrialRecord
from paretune.storage.run import Run

_PACKAGE = "paretune.reporting"
_MAX_CAUSE_LENGTH = 400


def render_page(run: Run, *, is_live: bool) -> str:
    reported, metrics, progress = get_reported_models(run), describe_metrics(run), compute_progress(run)
    hyperparameters, summary = Hyperparameters(run), make_summary(run, reported)
    payload = make_payload(run, reported, metrics, hyperparameters)
    payload |= {"progress": progress, "writtenAt": time.time() if is_live else None}
    template = _make_environment().get_template("page.html")
    return template.render(
        run=run,
        info=run.info,
        is_live=is_live,
        is_script=not run.info.heads,
        is_refit=bool(run.info.source and run.info.source.kind == "refit"),
        reported=reported,
        metrics=metrics,
        summary=summary,
        alerts=get_alerts(run),
        unfitted=describe_unfitted_references(summary) if summary else [],
        gaps=find_score_gaps(summary.model, run.info.objectives) if summary else [],
        data_notes=[note for note in run.info.notes if not note.startswith(WARNING)],
        reevaluation=describe_reevaluation(run) if reported.front.is_reevaluated else None,
        command=make_export_command(run),
        progress=progress,
        edges=hyperparameters.find_range_edges(),
        min_trials=MIN_TRIALS,
        states=Counter(trial.state for trial in run.records),
        failures=_group_failures(run.records),
        space=to_yaml(to_document(run.config)),
        import_map=_make_import_map(),
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
        # Without "<", no text can end the script element that holds the payload.
        payload=to_json(payload, inf_nan_mode="null").decode().replace("<", "\\u003c"),
    )


@cache  # A search renders the page repeatedly, and the environment keeps the compiled templates.
def _make_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_count": format_count,
        "format_integer": "{:,.0f}".format,
        "format_model_name": format_model_name,
        "format_names": format_names,
        "format_score": format_score,
        "format_to_error": format_to_error,
        "sort_naturally": sort_naturally,
    }
    return environment


def _make_import_map() -> dict[str, dict[str, str]]:
    """Map each `#report/NAME.js` specifier to a data URL, so that the modules load from one file:// page."""
    imports = {}
    for script in sorted((files(_PACKAGE) / "scripts").iterdir(), key=lambda script: script.name):
        source = script.read_bytes() + f"//# sourceURL={script.name}".encode()
        imports[f"#report/{script.name}"] = f"data:text/javascript;base64,{base64.b64encode(source).decode()}"
    return {"imports": imports}


def _group_failures(trials: Sequence[TrialRecord]) -> list[tuple[str, list[int]]]:
    """Each cause with its trial numbers, the most frequent cause first."""
    numbers_by_cause = defaultdict(list)
    for trial in trials:
        if trial.state in ("failed", "diverged"):
            default = "The loss diverged." if trial.state == "diverged" else "No cause was recorded."
            numbers_by_cause[(trial.error or default).strip()[:_MAX_CAUSE_LENGTH]].append(trial.number)
    return sorted(numbers_by_cause.items(), key=lambda item: -len(item[1]))
