"""The mapping from a table's input columns to the Keras model's inputs.

A model has one input for each column, except on a wide table. Keras takes milliseconds for each input to
build, save and load a model, and time quadratic in their number to build or call it. So a wide table's
columns with the same `Input.packed_name` are packed into one input of shape (rows, columns).
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from paretune.config.columns import InputColumn
from paretune.data.inputs import make_input

MAX_UNPACKED_COLUMNS = 1000


def mark_packed_columns(columns: Sequence[InputColumn]) -> list[InputColumn]:
    """Returns `columns`, with `packed_into` set if more than `MAX_UNPACKED_COLUMNS` can be packed."""
    packed_names = [make_input(column).packed_name for column in columns]
    widths = Counter(filter(None, packed_names))
    if widths.total() <= MAX_UNPACKED_COLUMNS:
        return list(columns)
    column_names, marked = {column.name for column in columns}, []
    for column, name in zip(columns, packed_names, strict=True):
        if name and widths[name] > 1:
            while name in column_names:
                name += "_"
            column = column.model_copy(update={"packed_into": name})
        marked.append(column)
    return marked


def group_packed_columns(columns: Sequence[InputColumn]) -> dict[str, list[InputColumn]]:
    """Returns the columns of each packed input, by its name."""
    groups: dict[str, list[InputColumn]] = {}
    for column in columns:
        if column.packed_into:
            groups.setdefault(column.packed_into, []).append(column)
    return groups


def get_model_inputs(columns: Sequence[InputColumn]) -> list[InputColumn]:
    """Returns a descriptor for each of the model's inputs. Packed inputs come last, and keep `packed_into`."""
    inputs = [column for column in columns if not column.packed_into]
    for name, group in group_packed_columns(columns).items():
        # Dates differ in `serving_dtype`, and the input needs the most precise one.
        float64_dates = (c for c in group if c.kind == "date" and make_input(c).serving_dtype == "float64")
        inputs.append(next(float64_dates, group[0]).model_copy(update={"name": name, "shape": (len(group),)}))
    return inputs


def pack_inputs(columns: Sequence[InputColumn], inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Converts arrays by column name to arrays by model input."""
    blocks: dict[str, list[np.ndarray]] = {}
    for column in columns:
        blocks.setdefault(column.packed_into or column.name, []).append(inputs[column.name])
    return {name: np.hstack(arrays) if len(arrays) > 1 else arrays[0] for name, arrays in blocks.items()}
