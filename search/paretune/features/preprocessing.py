"""All that is fitted around a network, and its storage as plain arrays beside the network's weights."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np

from paretune.config.columns import InputColumn
from paretune.config.trial_config import TrainingConfig
from paretune.data.dataset import Dataset
from paretune.data.heads import Scaling
from paretune.features.preprocessor import Preprocessor

PREFIX = "preprocessing/"
_STATE_KEY = f"{PREFIX}state"  # UTF-8 JSON, in which {"array": KEY} refers to another array


@dataclass(frozen=True, eq=False)
class Preprocessing:
    preprocessor: Preprocessor  # of the inputs
    scalings: list[Scaling]  # of each head's targets

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        rows: np.ndarray,
        config: TrainingConfig,
        *,
        table_row_count: int = 0,
        standardize_arrays: bool = False,
    ) -> Self:
        """Fits on `rows` alone. Without `standardize_arrays`, an array follows `InputColumn.standardize`."""
        columns = [
            column.model_copy(update={"standardize": True})
            if standardize_arrays and column.shape != (1,)
            else column
            for column in dataset.input_columns
        ]
        scalings = [head.fit_scaling(dataset.take_targets(head, rows)[0]) for head in dataset.heads]
        return cls(Preprocessor.fit(columns, dataset.take_inputs(rows), config, table_row_count), scalings)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns arrays that need no pickle, under keys that start with `PREFIX`."""
        arrays: dict[str, np.ndarray] = {}

        def store_array(array: np.ndarray) -> dict[str, str]:
            arrays[key := f"{PREFIX}{len(arrays)}"] = array
            return {"array": key}

        state = self.preprocessor.get_state() | {"scalings": [astuple(scaling) for scaling in self.scalings]}
        document = json.dumps(state, default=store_array).encode()
        return arrays | {_STATE_KEY: np.frombuffer(document, np.uint8)}

    @classmethod
    def from_arrays(cls, columns: Sequence[InputColumn], arrays: Mapping[str, np.ndarray]) -> Self:
        """Restores the result of `to_arrays`. Other keys in `arrays` are ignored."""

        def load_array(fields: dict[str, Any]) -> Any:
            return arrays[key] if isinstance(key := fields.get("array"), str) else fields

        state = json.loads(arrays[_STATE_KEY].tobytes(), object_hook=load_array)
        return cls(Preprocessor.from_state(columns, state), [Scaling(*pair) for pair in state["scalings"]])
