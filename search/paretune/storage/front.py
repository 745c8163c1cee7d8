"""Saves the exported models. They are staged first, so a kill never leaves a mix of two fronts."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from paretune.io.files import format_csv_table, write_atomically
from paretune.metrics.predictions import Predictions
from paretune.storage.records import MODEL_NAME_PATTERN, Diagnostics, Front, ModelCard
from paretune.storage.rows import make_front_row, make_importance_rows
from paretune.storage.run import Run

STAGING_NAME = ".front.partial"
IMPORTANCE_FILE = "importance.csv"
MODEL_FILES = ("model.keras", "card.json", "evidence.json")


@dataclass(frozen=True)
class ExportedModel:
    card: ModelCard
    diagnostics: Diagnostics
    file: bytes
    held_out: Predictions | None = None  # on the rows of `diagnostics.held_out`; not stored


def write_model(directory: Path, card: ModelCard, file: bytes) -> None:
    write_atomically(directory / "model.keras", file)
    write_atomically(directory / "card.json", card.model_dump_json(indent=1))


def save_front(run: Run, front: Front, new_models: list[ExportedModel]) -> None:
    """The files of a model of `front` that is not among `new_models` stay as they are."""
    staging = run.directory / STAGING_NAME
    for model in new_models:
        directory = staging / "models" / model.card.name
        write_model(directory, model.card, model.file)
        write_atomically(directory / "evidence.json", model.diagnostics.model_dump_json())
    write_atomically(
        staging / "front.csv", format_csv_table([make_front_row(c, run.info) for c in front.models])
    )
    if front.recommended.importance:
        write_atomically(staging / IMPORTANCE_FILE, format_csv_table(make_importance_rows(front.recommended)))
    write_atomically(staging / "front.json", front.model_dump_json())
    commit_staged_front(run.directory)


def commit_staged_front(directory: Path) -> None:
    """Moves a fully staged front into place, also after a kill, and discards a partly staged one."""
    staging = directory / STAGING_NAME
    if (staging / "front.json").exists():
        front = Front.model_validate_json((staging / "front.json").read_bytes())
        names = {card.name for card in front.models}
        if not front.recommended.importance:
            (directory / IMPORTANCE_FILE).unlink(missing_ok=True)
        for path in [*staging.glob("models/*/*"), *staging.glob("*.csv")]:
            destination = directory / path.relative_to(staging)
            destination.parent.mkdir(parents=True, exist_ok=True)
            path.replace(destination)
        for path in directory.glob("models/*/"):
            if path.name not in names and re.match(MODEL_NAME_PATTERN, path.name):
                _remove_model(path)
        (staging / "front.json").replace(directory / "front.json")
    shutil.rmtree(staging, ignore_errors=True)


def _remove_model(directory: Path) -> None:
    for name in MODEL_FILES:
        (directory / name).unlink(missing_ok=True)
    with suppress(OSError):  # it holds files of the user's
        directory.rmdir()
