"""Derives the contents of a damaged study.db or front.json from the other files of a run directory."""

import csv
import itertools
import math
from pathlib import Path
from typing import Any

from paretune.config.distributions import get_choices, parse_value
from paretune.config.schema import ResolvedConfig
from paretune.config.search_space import Params, SearchSpace, format_value
from paretune.storage.records import (
    DISTILLED_PREFIX,
    ENSEMBLE,
    Front,
    ModelCard,
    ReferenceScores,
    RunInfo,
    TrialRecord,
    read_card,
)


def recover_trials(path: Path, info: RunInfo, config: ResolvedConfig) -> list[TrialRecord]:
    """From trials.csv, which has everything but the pruner's history and the tuned thresholds.

    Raises OSError, LookupError or ValueError if that file is unusable too.
    """
    space = SearchSpace(config)
    with path.open(encoding="utf-8-sig", newline="") as file:
        # A kill can leave half a row at the end, in which `error` is absent.
        rows = [row for row in csv.DictReader(file) if row["error"] is not None]
    rows.sort(key=lambda row: int(row["trial"]))
    end_times = itertools.accumulate(float(row["seconds"]) for row in rows)
    records = []
    for row, finished_at in zip(rows, end_times, strict=True):
        baseline = space.get_baseline() if row["baseline"].lower() == "true" else None
        params = baseline[0] if baseline else _parse_params(row, space, config)
        fields: dict[str, Any] = {key: row[key] for key in TrialRecord.model_fields if row.get(key)}
        fields |= {
            "number": row["trial"],
            "is_baseline": baseline is not None,
            "params": params,
            "trial_config": baseline[1] if baseline else space.to_trial_config(params),
            "seed": config.search.seed,
            "finished_at": finished_at,
            "validation": {key: row[f"val/{key}"] for key in info.score_keys if row[f"val/{key}"]},
        }
        records.append(TrialRecord.model_validate(fields))
    return records


def _parse_params(row: dict[str, str], space: SearchSpace, config: ResolvedConfig) -> Params:
    def parse_cell(name: str) -> Any:
        text = row[f"hp/{name}"]
        if choices := get_choices(space.searched[name]):
            return {str(format_value(choice)): choice for choice in choices}[text.removeprefix("'")]
        return parse_value(name.partition("/")[0], text, config.typed_keys)

    return space.draw(parse_cell)


def recover_front(directory: Path, info: RunInfo, trial_count: int) -> Front:
    """From the models' cards. Raises OSError or ValueError if they are unusable too."""
    cards = [read_card(path) for path in directory.glob("models/*/card.json")]
    cards = [card for card in cards if (directory / "models" / card.name).is_dir()]
    cards.sort(key=lambda card: (get_listing_order(card.name), not card.recommended, card.trials))
    recommended = [card for card in cards if card.recommended]
    if len(recommended) != 1:
        raise ValueError(f"{len(recommended)} of the cards under models/ are recommended")
    dummy_scores = {o.key: o.dummy_score for o in info.objectives if o.dummy_score is not None}
    return Front(
        trial_count=trial_count,
        is_final=True,
        is_reevaluated=any(not card.name.isdecimal() or is_refitted(card) for card in cards),
        models=cards,
        dummy=_derive_reference(recommended[0], "dummy", dummy_scores),
        baseline=_derive_reference(recommended[0], "baseline", {})
        if "baseline" in recommended[0].differences
        else None,
    )


def get_listing_order(name: str) -> float:
    """The sort key of a model in a front: the trials, then the distilled models by size, then the ensemble."""
    if name == ENSEMBLE:
        return math.inf
    return 0 if name.isdecimal() else int(name.removeprefix(DISTILLED_PREFIX))


def is_refitted(card: ModelCard) -> bool:
    return card.trained_on.startswith("all ")  # format 1 records it nowhere else


def _derive_reference(card: ModelCard, name: Any, validation: dict[str, float]) -> ReferenceScores:
    held_out = card.test or card.validation
    scores = {
        key: held_out[key] - difference.value for key, difference in card.differences.get(name, {}).items()
    }
    if card.test:
        return ReferenceScores(validation=validation, test=scores)
    return ReferenceScores(validation=validation | scores, test={})
