"""The export formats besides .keras, and their input and output names. TensorFlow is not imported."""

import importlib.util
import itertools
import keyword
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from paretune.config.columns import HeadColumn, InputColumn
from paretune.data.inputs import make_input
from paretune.data.model_inputs import get_model_inputs
from paretune.errors import InputError, suggest_spelling
from paretune.storage.records import ModelCard

SIGNATURE_KEY = "serving_default"
SIGNATURE_FILE = "signature.json"


@dataclass(frozen=True)
class Format:
    name: str  # also the name of its extra, and its key in `converters.CONVERTERS`
    title: str
    file_name: str
    required_packages: tuple[str, ...] = ()
    splits_strings: bool = True
    supports_float64: bool = True

    def require_installed(self) -> None:
        if missing := [name for name in self.required_packages if not importlib.util.find_spec(name)]:
            raise InputError(
                f"{self.title} needs {' and '.join(missing)}. Install with: pip install 'paretune[{self.name}]'"
            )

    def require_supported(self, inputs: Sequence[InputColumn], heads: Sequence[HeadColumn]) -> None:
        for column in inputs:
            if make_input(column).splits_strings and not self.splits_strings:
                raise self.make_error(
                    f"it has no operations that split strings, which the {column.kind} column"
                    f" {column.name!r} needs"
                )
        dtypes = {column.name: make_input(column).serving_dtype for column in inputs}
        for name, dtype in (dtypes | {head.name: head.float_type for head in heads}).items():
            if dtype == "float64" and not self.supports_float64:
                raise self.make_error(
                    f"it has no float64 arithmetic, and float32 cannot resolve the values of {name!r}"
                )

    def make_error(self, cause: str) -> InputError:
        alternatives = "model.keras" if self.name == "savedmodel" else "savedmodel or model.keras"
        return InputError(
            f"{self.title} does not support this model: {cause.rstrip('.')}. Use {alternatives} instead."
        )


FORMATS = {
    format.name: format
    for format in (
        Format("savedmodel", "SavedModel", "saved_model"),
        Format("onnx", "ONNX", "model.onnx", ("tf2onnx", "onnxruntime"), splits_strings=False),
        Format(
            "litert",
            "LiteRT",
            "model.tflite",
            ("ai_edge_litert",),
            splits_strings=False,
            supports_float64=False,
        ),
    )
}


def parse_formats(names: Iterable[str]) -> list[Format]:
    """Return the named formats besides .keras, without duplicates. A name may be a comma-separated list."""
    formats, valid_names = [], ["keras", *FORMATS]
    for name in dict.fromkeys(part.strip().lower() for text in names for part in text.split(",")):
        if name not in valid_names:
            raise InputError(
                f"--format {name!r} is not one of {', '.join(valid_names)}.{suggest_spelling(name, valid_names)}"
            )
        if name in FORMATS:
            FORMATS[name].require_installed()
            formats.append(FORMATS[name])
    return formats


class Signature(BaseModel):
    """signature.json: the exported formats, and the identifier of each column and head in them."""

    signature: str = SIGNATURE_KEY
    files: dict[str, str]  # by format name
    inputs: dict[str, str]
    outputs: dict[str, str]

    @classmethod
    def from_card(cls, card: ModelCard, formats: Iterable[Format]) -> Self:
        columns = [column.name for column in get_model_inputs(card.inputs)]
        heads = [head.name for head in card.heads]
        inputs, outputs = make_identifiers(columns, heads)
        return cls(
            files={format.name: format.file_name for format in formats}, inputs=inputs, outputs=outputs
        )


def make_identifiers(inputs: Sequence[str], outputs: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Map the inputs and the outputs to distinct ASCII identifiers. Valid names are preferably unchanged."""
    keys = [*((name, True) for name in inputs), *((name, False) for name in outputs)]
    identifiers, used, used_by_inputs = {}, set(), set()
    for name, is_input in sorted(keys, key=lambda key: _sanitize_name(key[0]) != key[0]):
        stem = _sanitize_name(name)
        if is_input and keyword.iskeyword(stem):  # inputs are keyword arguments
            stem = f"column_{stem}"
        identifier, suffixes = stem, itertools.count(2)
        # Inputs are graph placeholders, and TensorFlow compares the names of those in lower case.
        while identifier in used or (is_input and identifier.lower() in used_by_inputs):
            identifier = f"{stem}_{next(suffixes)}"
        identifiers[name, is_input] = identifier
        used.add(identifier)
        if is_input:
            used_by_inputs.add(identifier.lower())
    return (
        {name: identifiers[name, True] for name in inputs},
        {name: identifiers[name, False] for name in outputs},
    )


def _sanitize_name(name: str) -> str:
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    result = re.sub(r"\W+", "_", ascii_name).strip("_")
    # A loaded signature is a method that is called with keyword arguments, so `self` is reserved.
    return result if result[:1].isalpha() and result != "self" else f"column_{result}".rstrip("_")
