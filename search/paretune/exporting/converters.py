"""Writing each format and loading it in its runtime. All derive from the SavedModel and share its signature.

The packages of ONNX and LiteRT are optional, so the functions that need them import them.
"""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from paretune.exporting.formats import SIGNATURE_KEY, Signature
from paretune.networks.calling import convert_to_tensors

_ONNX_OPSET = 18

Arrays = Mapping[str, np.ndarray]
PredictFunction = Callable[[Arrays], Arrays]


class Converter(NamedTuple):
    convert: Callable[[Path, Path], object]  # from a SavedModel directory to an output path
    load: Callable[[Path], PredictFunction]  # its arrays are keyed by the signature's identifiers


def write_saved_model(model: keras.Model, signature: Signature, path: Path) -> None:
    def serve(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        outputs = model({column: inputs[name] for column, name in signature.inputs.items()}, training=False)
        return {name: outputs[head] for head, name in signature.outputs.items()}

    specs = {
        name: tf.TensorSpec(model.input[column].shape, model.input[column].dtype, name)
        for column, name in signature.inputs.items()
    }
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(SIGNATURE_KEY, tf.function(serve, input_signature=[specs], autograph=False), [specs])
    archive.write_out(str(path), verbose=False)


def _load_saved_model(path: Path) -> PredictFunction:
    loaded = tf.saved_model.load(str(path))  # owns the variables and tables, so it must outlive the calls
    return lambda inputs: loaded.signatures[SIGNATURE_KEY](**convert_to_tensors(inputs))


def _convert_to_onnx(saved_model: Path, path: Path) -> None:
    from tf2onnx import optimizer, tf_loader, tfonnx

    graph_def, inputs, outputs, identifiers = tf_loader.from_saved_model(
        str(saved_model), None, None, signatures=[SIGNATURE_KEY], return_tensors_to_rename=True
    )
    loaded = tf.saved_model.load(str(saved_model))
    function = loaded.signatures[SIGNATURE_KEY]
    # tf2onnx names the inputs after their TensorSpecs, which loading converts to lower case.
    identifiers |= dict(zip(inputs, sorted(function.structured_input_signature[1]), strict=True))
    tables = _bind_lookup_tables(graph_def, function)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
        converted = tfonnx.process_tf_graph(
            graph,
            opset=_ONNX_OPSET,
            input_names=inputs,
            output_names=outputs,
            initialized_tables=tables,
            tensors_to_rename=identifiers,
            custom_op_handlers={"Expm1": (_rewrite_expm1, [])},
        )
    path.write_bytes(optimizer.optimize_graph(converted).make_model("paretune").SerializeToString())


def _bind_lookup_tables(graph_def: Any, function: Any) -> dict[bytes, tuple[np.ndarray, np.ndarray]]:
    """Replace the placeholders that tf2onnx leaves for lookup tables, and return the tables' contents."""
    from tf2onnx import tf_utils

    captures = zip(reversed(function.inputs), reversed(function.captured_inputs), strict=False)
    handles = {placeholder.op.name: handle for placeholder, handle in captures}
    dtypes = (tf.string.as_datatype_enum, tf.int64.as_datatype_enum)
    tables, table_infos = {}, {}
    for node in graph_def.node:
        if node.op == "Placeholder" and node.attr["dtype"].type == tf.resource.as_datatype_enum:
            keys, values = tf.raw_ops.LookupTableExportV2(
                table_handle=handles[node.name], Tkeys=tf.string, Tvalues=tf.int64
            )
            tables[node.name.encode()] = (keys.numpy(), values.numpy())
            table_infos[node.name] = tf_utils.HashTableInfo(node.name.encode(), *dtypes)
    tf_utils.replace_placeholders_with_tables(graph_def, table_infos)
    return tables


def _rewrite_expm1(graph: Any, node: Any, name: str, arguments: list[Any]) -> None:
    """ONNX has no Expm1, which is the last operation of a head with `transform: log`."""
    from tf2onnx import utils

    exponential = graph.make_node("Exp", node.input[:1])
    one = graph.make_const(utils.make_name("one"), np.array(1, np.float32))
    node.type, node.domain = "Sub", ""
    graph.replace_inputs(node, [exponential.output[0], one.output[0]])


def _load_onnx(path: Path) -> PredictFunction:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _convert_to_litert(saved_model: Path, path: Path) -> None:
    """With built-in operations only, so that the standard mobile and embedded runtimes load it."""
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model), signature_keys=[SIGNATURE_KEY])
    path.write_bytes(converter.convert())


def _load_litert(path: Path) -> PredictFunction:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(model_content=path.read_bytes()).get_signature_runner(SIGNATURE_KEY)
    return lambda inputs: runner(**{name: _encode_strings(values) for name, values in inputs.items()})


def _encode_strings(values: np.ndarray) -> np.ndarray:
    return np.strings.encode(values.astype(str)) if values.dtype == object else values


CONVERTERS = {
    "savedmodel": Converter(shutil.copytree, _load_saved_model),
    "onnx": Converter(_convert_to_onnx, _load_onnx),
    "litert": Converter(_convert_to_litert, _load_litert),
}
