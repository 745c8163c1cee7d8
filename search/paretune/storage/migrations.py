"""Upgrades of stored JSON and YAML documents to the current format, applied in memory as they are read.

Each function returns a current document unchanged.
"""

from typing import Any

from paretune.config.validation import RENAMED_KEYS

FORMAT_VERSION = 2

Document = dict[str, Any]


def upgrade_run_info(document: Document) -> Document:
    """run.json. Its `format` stays that of the directory until the run is resumed."""
    if "rows" not in document:
        return document
    document = _rename_keys(
        document,
        rows="row_counts",
        left_out="ignored_columns",
        first_trials="initial_params",
        given="user_config",
    )
    objectives = [
        _rename_keys(objective, perfect="ideal_score", guess="dummy_score")
        for objective in document["objectives"]
    ]
    return _upgrade_columns(document) | {"objectives": objectives}


def upgrade_config(document: Document) -> Document:
    """space.yaml."""
    return document | {"search": _rename_keys(document.get("search", {}), **RENAMED_KEYS)}


def upgrade_trial(document: Document) -> Document:
    """A trial's record in study.db."""
    return _rename_keys(document, point="params", candidate="trial_config")


def upgrade_card(document: Document) -> Document:
    """card.json."""
    if document.get("format") == 1:
        document = _upgrade_columns(document)
    document = _rename_keys(document, against="differences")
    return document | {"differences": _rename_keys(document.get("differences", {}), guess="dummy")}


def upgrade_front(document: Document) -> Document:
    """front.json."""
    document = _rename_keys(document, had_finals="is_reevaluated", guess="dummy")
    return document | {"models": [upgrade_card(card) for card in document["models"]]}


def upgrade_diagnostics(document: Document) -> Document:
    """evidence.json."""
    return document | {
        key: {
            head: _rename_keys(sample, actual="y_true", predicted="y_pred")
            for head, sample in samples.items()
        }
        for key, samples in document.items()
        if key in ("training_pairs", "held_out_pairs")
    }


def _upgrade_columns(document: Document) -> Document:
    """Marks the conventions that format 1's weights were trained under and its custom code was written for.

    Its checkpoints hold no preprocessing. With these fields, fitting it again gives format 1's features.
    """
    return document | {
        "inputs": [{"clip": False, "standardize": True} | column for column in document["inputs"]],
        "heads": [{"one_hot_loss_targets": True} | column for column in document["heads"]],
    }


def _rename_keys(document: Document, **new_names: str) -> Document:
    return {new_names.get(key, key): value for key, value in document.items()}
