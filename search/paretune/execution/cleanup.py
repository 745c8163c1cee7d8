"""A scratch directory that is removed however the driver ends, along with the Ray processes that use it."""

import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_DONE = "done"


@contextmanager
def create_scratch_directory() -> Iterator[str]:
    # Ray's sockets go in here, and the path of a socket has at most 107 bytes.
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= 20 else "/tmp"
    directory = f"{parent}/paretune-{secrets.token_urlsafe(6)}"
    cleaner = subprocess.Popen(
        [sys.executable, "-P", __file__, directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        text=True,
    )
    try:
        Path(directory).mkdir(0o700)  # after the cleaner has started, so that no kill falls between the two
    except OSError:
        cleaner.kill()
        raise
    try:
        yield directory
    finally:
        cleaner.communicate(_DONE)


def _kill_processes(directory: str) -> None:
    """Ray's agents outlive a killed driver by a minute. They drop their command line, but keep their logs open."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            command = " ".join(process.cmdline())
            has_log = command.startswith("ray::") and any(directory in f.path for f in process.open_files())
            if has_log or f"={directory}/session_" in command:
                process.kill()


if __name__ == "__main__":
    was_killed = sys.stdin.read() != _DONE  # the input closes when the driver ends
    # A process that was just starting can escape one sweep, and make the directory again.
    for delay in (0, 1, 3, 6) if was_killed else (0,):
        time.sleep(delay)
        _kill_processes(sys.argv[1])
        shutil.rmtree(sys.argv[1], ignore_errors=True)
