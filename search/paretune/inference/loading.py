"""Locating and loading an exported model. The code stored with it runs only with `allow_code`."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from paretune.data.model_inputs import pack_inputs
from paretune.errors import InputError
from paretune.process import use_tensorflow_on_cpu
from paretune.storage.directory import CODE
from paretune.storage.migrations import FORMAT_VERSION
from paretune.storage.records import ModelCard, read_card
from paretune.storage.run import Run
from paretune.user_code import UserCode, get_file_name

MODEL_FILE = "model.keras"
CARD_FILE = "card.json"


def locate_model(path: Path, *, allow_code: bool = False) -> tuple[Path, ModelCard]:
    """Return the .keras file and the card to predict with.

    Args:
        path: A run directory, for its recommended model, or an export's directory, or a .keras file.
        allow_code: Whether rebuilding a run's damaged model may run the code in the run directory.
    """
    if (path / "run.json").exists():
        run = Run(path)
        card = next(card for card in run.cards if card.recommended)
        file = ensure_model_file(run, card, allow_code=allow_code)
    else:
        file = path / MODEL_FILE if path.is_dir() else path
        if not file.is_file():
            raise InputError(f"{path} is neither a run directory nor an exported model.")
        card = _load_card(file)
        if not _is_valid_archive(file):
            raise InputError(
                f"{file} is damaged: it is not a complete .keras archive. Delete it and export the model again."
            )
    if not card.inputs:
        raise InputError(
            f"Model {card.name} comes from a `train:` script, so it has no input columns to read from a table."
            f" Load {file} with keras.saving.load_model."
        )
    return file, card


def ensure_model_file(run: Run, card: ModelCard, *, allow_code: bool) -> Path:
    """Return the path of a run's model, after rebuilding the file if it is missing or damaged."""
    path = run.get_model_path(card)
    if not _is_valid_archive(path):
        from paretune.exporting.rebuilding import restore_model

        restore_model(run, card, allow_code=allow_code)
    return path


@use_tensorflow_on_cpu()
def load_model(file: Path, card: ModelCard, allow_code: bool) -> Any:
    """Return the `keras.Model`, with its weights on the CPU. Call it within `use_tensorflow_on_cpu`."""
    import keras

    custom_objects = {}
    if card.code and allow_code:
        code = UserCode.read([Path(card.code).name], _get_code_directory(file))
        custom_objects = vars(code.load_module(card.code))
    try:
        model = keras.saving.load_model(
            file, custom_objects=custom_objects, compile=False, safe_mode=not custom_objects
        )
    except (TypeError, ValueError, OSError, KeyError) as error:
        if card.code and not allow_code:
            raise InputError(
                f"Model {card.name} has layers that {CODE}/{get_file_name(card.code)} defines. If you trust"
                " that code, pass --allow-code."
            ) from None
        raise InputError(
            f"The {file.name} of model {card.name} cannot be loaded: {summarize_error(error)}"
        ) from None
    # While any GPU is visible, Keras traces a recurrent layer as a cuDNN operation, which no CPU can run.
    for layer in model._flatten_layers():  # unlike `layers`, it includes nested layers
        if hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False
    return model


def call_model(model: Any, card: ModelCard, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the outputs by head, for `inputs` by column name."""
    with use_tensorflow_on_cpu():
        from paretune.networks.calling import call_in_batches

        return call_in_batches(model, pack_inputs(card.inputs, inputs))


def find_containing_run(model_file: Path) -> Path | None:
    """Return the run directory if `model_file` is one of the files under its models/."""
    models_directory = model_file.resolve().parent.parent
    is_in_run = models_directory.name == "models" and (models_directory.parent / "run.json").exists()
    return models_directory.parent if is_in_run else None


def summarize_error(error: Exception) -> str:
    """Return the first line of a library's error message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def _load_card(model_file: Path) -> ModelCard:
    path = model_file.with_name(CARD_FILE)
    try:
        card = read_card(path)
    except FileNotFoundError:
        raise InputError(
            f"{model_file} needs its {CARD_FILE} beside it, which holds its columns and labels."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(
            f"{path} is damaged: it is not a complete model card. Export the model again, to an empty directory."
        ) from None
    if card.format > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {card.format}, but this release reads up to {FORMAT_VERSION}. Upgrade paretune."
        )
    return card


def _is_valid_archive(file: Path) -> bool:
    """Whether `file` is a zip archive, as a .keras file is, whose entries match their checksums."""
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.testzip() is None
    except PermissionError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error:
        return False


def _get_code_directory(file: Path) -> Path:
    """Return the directory of the user's Python files: beside an export, or in the run that contains `file`."""
    run_directory = None if (file.parent / CODE).is_dir() else find_containing_run(file)
    return (run_directory or file.parent) / CODE
