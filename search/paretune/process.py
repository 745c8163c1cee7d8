"""Process-wide state that TensorFlow and Keras read or change: environment, logging and streams."""

import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from paretune.errors import RunError


def set_tensorflow_environment() -> None:
    """Set the variables that TensorFlow and Keras read on import. For a process that paretune owns."""
    os.environ["KERAS_BACKEND"] = "tensorflow"  # also overrides ~/.keras/keras.json
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


@contextmanager
def use_tensorflow_on_cpu() -> Iterator[None]:
    """Import TensorFlow and Keras silently in the caller's process, and run their operations on the CPU.

    On a GPU, TF32 rounding changes a model's outputs by more than an export's tolerance. The environment,
    logging, streams and Keras' default dtype are restored on exit.

    Raises:
        RunError: If the caller has already imported Keras with another backend.
    """
    with restore_environment(), suppress_library_output():
        set_tensorflow_environment()
        import keras
        import tensorflow as tf

        if (backend := keras.config.backend()) != "tensorflow":
            raise RunError(
                f"This process has imported Keras with the {backend} backend, but paretune's models need"
                " tensorflow. Set KERAS_BACKEND=tensorflow before importing Keras, or use the command line."
            )
        floatx, policy = keras.config.floatx(), keras.config.dtype_policy()
        try:
            keras.config.set_floatx("float32")
            keras.config.set_dtype_policy("float32")
            with tf.device("CPU:0"):
                yield
        finally:
            keras.config.set_floatx(floatx)
            keras.config.set_dtype_policy(policy)


@contextmanager
def suppress_library_output() -> Iterator[None]:
    """Discard warnings, log records, stdout and file descriptor 2, to which native code writes directly."""
    root = logging.root
    sys.stderr.flush()
    saved_stderr, disabled_level = os.dup(2), root.manager.disable
    # Without a handler, absl's first record would call logging.basicConfig for the caller.
    root.addHandler(handler := logging.NullHandler())
    try:
        with Path(os.devnull).open("wb") as devnull:
            os.dup2(devnull.fileno(), 2)
        logging.disable(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(disabled_level)
        root.removeHandler(handler)
        sys.stderr.flush()
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)


@contextmanager
def restore_environment() -> Iterator[None]:
    """Undo every change to `os.environ` on exit."""
    saved = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - saved.keys():
            del os.environ[name]
        os.environ.update(saved)


def raise_gc_threshold() -> None:
    """At the default threshold, garbage collection takes a fifth of TensorFlow's import time."""
    gc.set_threshold(50_000)
