"""Trials and models as the rows of trials.csv, front.csv and importance.csv."""

from paretune.config.search_space import format_value
from paretune.pareto.objective import Scores
from paretune.storage.records import Importance, ModelCard, RunInfo, TrialRecord

Row = dict[str, object]


def make_trial_row(trial: TrialRecord, info: RunInfo) -> Row:
    params = dict.fromkeys(info.param_names) | {n: format_value(value) for n, value in trial.params.items()}
    return {
        "trial": trial.number,
        "state": trial.state,
        "epochs": trial.epochs,
        "best_epoch": trial.best_epoch,
        "seconds": round(trial.seconds, 3),
        "node": trial.node,
        "device": trial.device,
        "parameters": trial.parameters,
        "latency_ms": trial.latency_ms,
        "baseline": trial.is_baseline,
        **{f"hp/{name}": params[name] for name in sorted(params)},
        **_make_score_cells("val", trial.validation, info.score_keys),
        "error": trial.error,
    }


def make_front_row(card: ModelCard, info: RunInfo) -> Row:
    objective_keys = [f"{head.name}/{head.objective}" for head in info.heads]
    has_test_rows = info.row_counts["test"] > 0
    return {
        "trial": int(card.name) if card.name.isdecimal() else card.name,
        "model": f"models/{card.name}/model.keras",
        "recommended": card.recommended,
        "parameters": card.parameters,
        "latency_ms": card.latency_ms,
        **_make_score_cells("val", card.validation, info.score_keys),
        **_make_score_cells("test", card.test, info.score_keys if has_test_rows else []),
        **_make_score_cells("val_se", card.validation_standard_errors, objective_keys),
        **_make_score_cells("test_se", card.test_standard_errors, objective_keys if has_test_rows else []),
    }


def _make_score_cells(prefix: str, scores: Scores, keys: list[str]) -> Row:
    return {f"{prefix}/{key}": scores.get(key) for key in keys}


def make_importance_rows(card: ModelCard) -> list[Row]:
    """For each head, the most important input first. An input that was not measured has empty cells."""
    rows: list[Row] = []
    for head, measured in card.importance.heads.items() if card.importance else ():
        for name in dict.fromkeys([*measured, *(column.name for column in card.inputs)]):
            cells = dict(measured[name]) if name in measured else dict.fromkeys(Importance.model_fields)
            rows.append({"head": head, "input": name} | cells)
    return rows
