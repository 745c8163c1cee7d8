"""One writer to a run directory. The kernel releases the lock when its process exits."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from paretune.errors import InputError

LOCK_NAME = ".paretune.lock"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    lock = FileLock(directory / LOCK_NAME)
    try:
        lock.acquire(timeout=0.5)  # longer than `is_locked` holds it
    except Timeout:
        raise InputError(f"Another paretune process is using {directory}.") from None
    try:
        yield
    finally:
        lock.release()


def is_locked(directory: Path) -> bool:
    if not (directory / LOCK_NAME).exists():
        return False
    try:
        with FileLock(directory / LOCK_NAME, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # no search can be writing a read-only directory
        return False
