"""weights/N.npz: the checkpoint of a top trial. Plain arrays, read without pickle."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from paretune.metrics.predictions import Predictions

Weights = dict[str, np.ndarray]
KERAS_FILE = "model.keras"  # the one entry of a script's weights: the bytes of its saved model


@dataclass(frozen=True)
class LearningCurves:
    epochs: np.ndarray  # of each validation
    values: np.ndarray  # (validations, 4, heads): training loss and metric, then validation loss and metric


@dataclass(frozen=True)
class Checkpoint:
    weights: Weights  # of the first fold, with its fitted preprocessing
    predictions: Predictions  # on the validation rows of all folds
    curves: LearningCurves

    def to_bytes(self) -> bytes:
        arrays = {"rows": self.predictions.rows, "epochs": self.curves.epochs, "curves": self.curves.values}
        arrays |= {f"head/{index}": values for index, values in enumerate(self.predictions.by_head.values())}
        arrays |= {f"weight/{name}": values for name, values in self.weights.items()}
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **arrays)
        return file.getvalue()

    @classmethod
    def read(cls, path: Path, heads: list[str]) -> Self:
        with np.load(path, allow_pickle=False) as arrays:
            weights = {
                name.removeprefix("weight/"): arrays[name] for name in arrays if name.startswith("weight/")
            }
            by_head = {head: arrays[f"head/{index}"] for index, head in enumerate(heads)}
            return cls(
                weights,
                Predictions(arrays["rows"], by_head),
                LearningCurves(arrays["epochs"], arrays["curves"]),
            )
