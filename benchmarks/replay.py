"""Runs the programs that `stacking.py lower` wrote through JAX's XLA client, on a machine without TensorFlow.

    python benchmarks/replay.py DIR [PATTERN]

It needs only JAX and NumPy. The five stored members are repeated to fill the slots. The error is that of their
weights after one epoch, against TensorFlow on a CPU, relative to how far those weights moved.
"""

import re
import sys
import time
from pathlib import Path

import jax
import numpy as np
from jax.extend.backend import get_backend, get_compile_options


def fit_to_shape(values, shape):
    """Crops or repeats each axis. A program for one member has no member or table axis."""
    if values.ndim > len(shape):
        values = values.take(0, values.shape.index(5))
    values = values[(*map(slice, shape), ...)]
    padding = [(0, size - current) for size, current in zip(shape, values.shape, strict=True)]
    return np.pad(values, padding, "wrap") if any(after for _, after in padding) else values


def replay_program(path, backend):
    weight_count, slot_count = map(int, path.stem.split("-"))
    stored, text = np.load(path.with_name(f"{weight_count}.npz")), path.read_text()
    parameters = re.findall(r"%arg\d+: tensor<((?:\d+x)*)", re.search(r"@main\((.*)\) ->", text)[1])
    shapes = [[int(size) for size in dimensions.split("x")[:-1]] for dimensions in parameters]
    buffers = [
        jax.numpy.array(fit_to_shape(stored[f"arr_{index}"], shape)) for index, shape in enumerate(shapes)
    ]

    start_time = time.perf_counter()
    executable = backend.compile_and_load(text, backend.devices()[:1], get_compile_options(1, 1))
    compile_seconds = time.perf_counter() - start_time

    def run_program():
        start_time = time.perf_counter()
        outputs = jax.block_until_ready(
            executable.execute_sharded(buffers).disassemble_into_single_device_arrays()
        )
        return time.perf_counter() - start_time, outputs[0][0]

    step_seconds = min(run_program()[0] for _ in range(5)) / stored["step_count"]
    buffers[stored["round_count_index"]] = jax.numpy.int32(1)
    actual = np.atleast_2d(run_program()[1])[:5]
    expected, initial = stored["expected"][: len(actual)], stored["initial"][: len(actual)]
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected - initial)
    print(
        f"{weight_count:8} weights {slot_count:4} slots  compile {compile_seconds:5.1f} s  "
        f"step {1e6 * step_seconds:6.0f} us  member step {1e6 * step_seconds / slot_count:6.1f} us  error {error:.1e}",
        flush=True,
    )


def main(directory, pattern="*"):
    jax.config.update("jax_enable_x64", True)
    backend = get_backend()
    print(backend.devices()[0].device_kind, "JAX", jax.__version__)
    paths = Path(directory).glob(f"{pattern}.mlir")
    for path in sorted(paths, key=lambda path: [int(number) for number in path.stem.split("-")]):
        replay_program(path, backend)


if __name__ == "__main__":
    main(*sys.argv[1:])
