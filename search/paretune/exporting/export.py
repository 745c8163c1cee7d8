"""The `export` command: select a model, verify it, convert it and write it to the output directory."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from paretune.data.dataset import Dataset
from paretune.errors import InputError, RunError, translate_disk_errors
from paretune.exporting.destination import (
    commit_staged_files,
    create_staging_directory,
    validate_output_directory,
)
from paretune.exporting.formats import FORMATS, Format, Signature, parse_formats
from paretune.exporting.verification import (
    VerificationError,
    sample_inputs,
    verify_outputs,
    verify_test_scores,
)
from paretune.inference.loading import MODEL_FILE, ensure_model_file, load_model, summarize_error
from paretune.io.files import write_atomically
from paretune.process import use_tensorflow_on_cpu
from paretune.selection.preference import choose_model
from paretune.storage.directory import CODE, ROWS, load_dataset
from paretune.storage.records import DISTILLED_PREFIX, ENSEMBLE, ModelCard, TrialRecord
from paretune.storage.run import Run
from paretune.user_code import get_file_name

# How the LiteRT converter and tf2onnx name an operation that they lack.
_UNSUPPORTED_OPERATION = re.compile(r"'tf\.(\w+)' op is neither|No Op registered for (\w+)")


def export_model(
    run: Run,
    output_directory: Path,
    *,
    trial: int | str | None,
    prefer: Sequence[str],
    require: Sequence[str],
    formats: Sequence[str],
    allow_code: bool,
) -> ModelCard:
    """Write all of the export's files or none of them, and return its card. See `paretune.export`."""
    extra_formats = parse_formats(formats)
    selected = select_model(run, trial, prefer, require)
    if extra_formats and run.config.train:
        raise InputError(
            f"--format {extra_formats[0].name} needs input rows to verify the conversion, and a `train:` script's"
            " run has none. Export without --format, then convert model.keras with Keras' model.export."
        )
    for format in extra_formats:
        format.require_supported(run.info.inputs, run.info.heads)
    with translate_disk_errors(output_directory):
        validate_output_directory(output_directory, extra_formats)
    dataset = None if run.config.train else _load_dataset(run)
    with (
        translate_disk_errors(output_directory),
        create_staging_directory(output_directory) as staging_directory,
    ):
        card, content = _read_or_rebuild_model(run, selected, dataset, allow_code)
        write_atomically(staging_directory / MODEL_FILE, content)
        if card.code:
            name = Path(CODE, get_file_name(card.code))
            write_atomically(staging_directory / name, _require_file(run.directory / name).read_bytes())
        with use_tensorflow_on_cpu():
            model = load_model(staging_directory / MODEL_FILE, card, allow_code)
            if dataset is not None:
                _verify_model(model, card, dataset)
            if dataset is not None and extra_formats:
                _convert_model(model, card, dataset, extra_formats, staging_directory)
        commit_staged_files(staging_directory, output_directory, card)
    return card


def select_model(
    run: Run, trial: int | str | None, prefer: Sequence[str], require: Sequence[str]
) -> ModelCard | TrialRecord:
    """Return the card of a model on the front, or else the record of a trial whose model must be built."""
    if trial is None:
        return choose_model(run.cards, run.info.objectives, prefer, require, trials=run.records)
    if prefer or require:
        raise InputError("--trial names one model, so it cannot be combined with --prefer or --require.")
    name = str(trial)
    for card in run.saved_front.models if run.saved_front else ():
        if card.name == name:
            return card
    if run.config.train and not name.isdecimal():
        raise InputError(
            f"--trial {name}: a `train:` script's only models are its trials, so give a trial's number."
        )
    if name == ENSEMBLE:
        raise InputError(
            f"{run.directory} has no ensemble. Re-evaluation (search.finals) builds one, and keeps it unless another"
            " model dominates it or `refit --trial` names another."
        )
    if name.startswith(DISTILLED_PREFIX):
        names = [card.name for card in run.cards if card.name.startswith(DISTILLED_PREFIX)]
        raise InputError(
            f"{run.directory} has no model {name}. Its distilled models are: {', '.join(names) or 'none'}."
        )
    record = next((record for record in run.records if str(record.number) == name), None)
    if record is None:
        raise InputError(f"{run.directory} has no trial {name}. Its trials.csv lists {len(run.records):,}.")
    if record.state not in ("complete", "stopped"):
        raise InputError(f"Trial {name} {record.state}, so it has no model.")
    return record


def _read_or_rebuild_model(
    run: Run, selected: ModelCard | TrialRecord, dataset: Dataset | None, allow_code: bool
) -> tuple[ModelCard, bytes]:
    if isinstance(selected, ModelCard):
        return selected, ensure_model_file(run, selected, allow_code=allow_code).read_bytes()
    if run.config.code_references and not (allow_code or run.config.train):
        raise InputError(
            f"Building trial {selected.number} runs the Python files in {run.directory / CODE}. If you trust"
            " them, pass --allow-code."
        )

    from paretune.exporting.rebuilding import rebuild

    model = rebuild(run, selected, dataset)
    return model.card, model.file


def _load_dataset(run: Run) -> Dataset:
    _require_file(run.directory / ROWS)
    return load_dataset(run)


def _require_file(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"The run directory is incomplete: {path} is missing.")
    return path


def _verify_model(model: Any, card: ModelCard, dataset: Dataset) -> None:
    from paretune.networks.calling import call_in_batches

    call_in_batches(model, sample_inputs(dataset))
    try:
        verify_test_scores(partial(call_in_batches, model), card, dataset)
    except VerificationError as error:
        raise RunError(f"Model {card.name} does not match its card after loading: {error}.") from None


def _convert_model(
    model: Any, card: ModelCard, dataset: Dataset, formats: Sequence[Format], directory: Path
) -> None:
    """Write each format to `directory`, and compare its outputs with those of `model`."""
    from paretune.exporting.converters import CONVERTERS, write_saved_model
    from paretune.networks.calling import call_in_batches, make_serving_model

    signature, serving_model = Signature.from_card(card, formats), make_serving_model(model, card.inputs)
    sample = {
        name: values if values.dtype == object else values.astype(serving_model.input[name].dtype)
        for name, values in sample_inputs(dataset).items()
    }
    expected = call_in_batches(model, sample)
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        saved_model = Path(temporary_directory, "model")
        with _translate_converter_errors(FORMATS["savedmodel"]):
            write_saved_model(serving_model, signature, saved_model)
        for format in formats:
            with _translate_converter_errors(format):
                CONVERTERS[format.name].convert(saved_model, path := directory / format.file_name)
                predict = CONVERTERS[format.name].load(path)
                # A runtime may allocate for one row when it loads, and reallocate for any other batch size.
                for rows in (slice(1), slice(None)):
                    outputs = predict(
                        {name: sample[column][rows] for column, name in signature.inputs.items()}
                    )
                    actual = {head: np.asarray(outputs[name]) for head, name in signature.outputs.items()}
                    verify_outputs(expected, actual, rows)


@contextmanager
def _translate_converter_errors(format: Format) -> Iterator[None]:
    try:
        yield
    except OSError, MemoryError:
        raise
    except VerificationError as error:
        raise format.make_error(f"in its runtime, {error}") from None
    except Exception as error:  # the converters share no exception type
        operations = sorted({"".join(groups) for groups in _UNSUPPORTED_OPERATION.findall(str(error))})
        cause = f"it lacks the operations {', '.join(operations)}" if operations else summarize_error(error)
        raise format.make_error(cause) from error
