"""Between scikit-learn's arrays and paretune's tables, and a model that pickles."""

import tempfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from paretune.config.data import Dialect
from paretune.errors import InputError
from paretune.inference.inputs import read_input_chunks, read_model_inputs
from paretune.inference.loading import MODEL_FILE, call_model, load_model
from paretune.io.cells import normalize_label, normalize_name
from paretune.io.notation import MISSING
from paretune.storage.directory import CODE
from paretune.storage.run import Run

type Task = Literal["regression", "classification"]

_MAX_INTEGER_CLASS_COUNT = 20


class StoredModel:
    """A run's recommended model as bytes, which pickle. Keras loads them on first use."""

    def __init__(self, run: Run) -> None:
        self.card = next(card for card in run.cards if card.recommended)
        self._files = {
            f"{CODE}/{path.name}": path.read_bytes() for path in run.directory.glob(f"{CODE}/*.py")
        }
        self._files[MODEL_FILE] = run.get_model_path(self.card).read_bytes()
        self._model: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None}

    def predict(self, table: Any) -> list[np.ndarray]:
        """Returns each head's `y_score`."""
        if self._model is None:
            with tempfile.TemporaryDirectory(prefix="paretune-") as directory:
                Path(directory, CODE).mkdir()
                for name, content in self._files.items():
                    Path(directory, name).write_bytes(content)
                self._model = load_model(Path(directory, MODEL_FILE), self.card, allow_code=True)
        outputs = [
            call_model(self._model, self.card, read_model_inputs(self.card, chunk))
            for chunk in read_input_chunks(self.card, table, Dialect())
        ]
        return [np.concatenate([chunk[head.name] for chunk in outputs]) for head in self.card.heads]


def to_array(values: Any) -> np.ndarray:
    """A list keeps its elements' types, which NumPy would convert to one."""
    if sparse.issparse(values):
        return values.toarray()
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported: expected real numbers or strings.")
    return array


def to_frame(y: Any) -> pd.DataFrame:
    if isinstance(y, pd.Series):
        y = y.to_frame("y" if y.name is None else y.name)
    elif not isinstance(y, pd.DataFrame):
        y = pd.DataFrame(to_array(y))
        y.columns = ["y"] if y.shape[1] == 1 else [f"y{index}" for index in range(y.shape[1])]
    return y.infer_objects().reset_index(drop=True)


def infer_task(values: pd.Series) -> Task:
    if not pd.api.types.is_numeric_dtype(values):
        return "classification"
    max_class_count = _MAX_INTEGER_CLASS_COUNT if pd.api.types.is_integer_dtype(values) else 2
    return "classification" if values.nunique() <= max_class_count else "regression"


def make_labels(classes: np.ndarray) -> list[str]:
    """Each class as text, or its index if the table's reader would alter, merge or clear some."""
    labels = [str(value) for value in classes]
    keys = set(map(normalize_label, labels))
    is_verbatim = (
        len(keys) == len(labels) and keys.isdisjoint(MISSING) and labels == list(map(str.strip, labels))
    )
    return labels if is_verbatim else [str(index) for index in range(len(classes))]


def encode_target(values: pd.Series, classes: np.ndarray | None) -> tuple[pd.Series, dict[str, str]]:
    """Returns the table's column, and the head's section of the space file."""
    if classes is None:
        return values, {"kind": "regression"}
    if len(classes) > 2 and classes.dtype.kind == "f" and (classes % 1).any():
        raise InputError(f"The output {values.name!r} is continuous, but its task is classification.")
    if len(classes) < 2:
        raise InputError(
            f"The output {values.name!r} needs at least 2 classes, but has {len(classes)} class."
        )
    labels = make_labels(classes)
    encoded = np.array([*labels, ""], dtype=object)[pd.Index(classes).get_indexer(values)]
    return pd.Series(encoded), {"kind": "binary", "positive": labels[1]} if len(labels) == 2 else {
        "kind": "multiclass"
    }


def add_column(table: dict[str, Any], name: str, values: Any) -> str:
    """Returns the column's name, which gains underscores until it is unique."""
    name, used_names = name.strip() or "y", set(map(normalize_name, table))
    while normalize_name(name) in used_names:
        name += "_"
    table[name] = values
    return name


def pack_table(table: dict[str, Any]) -> Any:
    return table if any(values.ndim > 1 for values in table.values()) else pd.DataFrame(table)
