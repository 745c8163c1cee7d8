"""Configures and measures a worker's device, and maps its errors to the `Failure` that the driver receives."""

import ctypes
import os
import platform
import timeit
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

import keras
import tensorflow as tf

from paretune.errors import InputError, RunError
from paretune.training.jobs import Failure

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_MIN_PROBE_SECONDS = 0.003
# Compiles a whole loop into one kernel, which is quicker to compile and has no dispatch between operations.
_CPU_XLA_FLAGS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
_MAX_MESSAGE_LENGTH = 500


def configure_device(thread_count: int, *, uses_gpu: bool) -> None:
    """Must be called before the first TensorFlow operation."""
    tf.config.threading.set_intra_op_parallelism_threads(thread_count)
    tf.config.threading.set_inter_op_parallelism_threads(thread_count)
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each step's large temporaries go back to the kernel, and the next step faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
    if not uses_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # Ray shows every GPU to an actor that requested none
        os.environ["XLA_FLAGS"] = f"{_CPU_XLA_FLAGS} {os.environ.get('XLA_FLAGS', '')}".strip()
        return
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        raise RunError(
            "This machine has a GPU that TensorFlow cannot use. Install its CUDA build with "
            f"`pip install 'tensorflow[and-cuda]=={tf.__version__}'`, or search on CPUs with --gpus 0."
        )
    # TF32 rounds a product's operands to 10 bits, so an export would not reproduce its scores on a CPU.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)


@contextmanager
def use_float32() -> Iterator[None]:
    """Overrides the `floatx` of the user's keras.json, since the loop and the exports are float32."""
    floatx, policy = keras.config.floatx(), keras.config.dtype_policy()
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_floatx(floatx)
        keras.config.set_dtype_policy(policy)


def get_device_name(tensor: tf.Tensor) -> str:
    return f"gpu:{os.environ.get('CUDA_VISIBLE_DEVICES', '0')}" if "GPU" in tensor.device else "cpu"


@cache
def measure_flops_per_second() -> float:
    """Times a batched float32 matrix product, doubling the batch until it outweighs the launch overhead."""
    for exponent in range(12):
        left, right = tf.ones([2**exponent, 128, 256]), tf.ones([2**exponent, 256, 256])
        seconds = min(timeit.repeat(partial(_multiply_and_wait, left, right), number=1, repeat=3))
        if seconds > _MIN_PROBE_SECONDS:
            break
    return 2**exponent * 2 * 128 * 256 * 256 / seconds


def _multiply_and_wait(left: tf.Tensor, right: tf.Tensor) -> None:
    tf.matmul(left, right)[0, 0, 0].numpy()


def make_failure(error: Exception) -> Failure:
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, InputError):
        return Failure(str(error), "input", trace)
    if is_out_of_memory(error):
        return Failure("Out of memory.", "memory", trace)
    message = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH]
    return Failure(f"{type(error).__name__}: {message}", "other", trace)


def is_out_of_memory(error: Exception) -> bool:
    # TensorFlow reports a failed allocation for a host-to-GPU copy as an internal error.
    is_failed_copy = isinstance(error, tf.errors.InternalError) and "Dst tensor is not initialized" in str(
        error
    )
    return is_failed_copy or isinstance(error, MemoryError | tf.errors.ResourceExhaustedError)
