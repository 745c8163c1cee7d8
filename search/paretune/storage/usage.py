"""A model card's `usage`: Python source that calls the exported model without paretune."""

from collections.abc import Sequence

from paretune.config.columns import HeadColumn, InputColumn
from paretune.data.heads import make_head
from paretune.data.inputs import make_input
from paretune.data.model_inputs import get_model_inputs
from paretune.user_code import get_file_name

_MAX_LISTED_INPUTS = 40
_MAX_LISTED_HEADS = 4


def make_usage_example(inputs: Sequence[InputColumn], heads: Sequence[HeadColumn], code: str | None) -> str:
    """`code` references the user's file, if the model may need its layers. A script's model has no `inputs`."""
    lines = [*(["import runpy"] if code else []), "import keras", "import tensorflow as tf", ""]
    options = ""
    if code:
        file = f"code/{get_file_name(code)}"
        lines.append(f"custom_objects = runpy.run_path({file!r})  # for the layers that it defines")
        options = ", custom_objects=custom_objects, safe_mode=False"
    if not inputs:
        return "\n".join([*lines, f'model = keras.saving.load_model("model.keras", compile=False{options})'])
    lines += [f'model = keras.saving.load_model("model.keras"{options})', *_format_row(inputs)]
    lines.append("outputs = model(row)")
    return "\n".join([*lines, *(make_head(head).make_usage_example() for head in heads[:_MAX_LISTED_HEADS])])


def _format_row(columns: Sequence[InputColumn]) -> list[str]:
    inputs = get_model_inputs(columns)
    lines = ['missing = float("nan")  # replace with your values', "row = {"]
    if len(inputs) <= _MAX_LISTED_INPUTS:
        lines += [f"    {column.name!r}: {_format_value(column)}" for column in inputs]
    else:
        lines += [
            '    name: tf.constant("" if tensor.dtype == "string" else missing, tensor.dtype, [1, *tensor.shape[1:]])',
            "    for name, tensor in model.input.items()",
        ]
    return [*lines, "}"]


def _format_value(column: InputColumn) -> str:
    kind = make_input(column)
    if not column.packed_into:
        return kind.make_usage_example()
    value = '""' if kind.dtype == "string" else "missing"
    comment = "the card's inputs with this `packed_into`, in order"
    return f"tf.constant({value}, tf.{kind.dtype}, {[1, *column.shape]}),  # {comment}"
