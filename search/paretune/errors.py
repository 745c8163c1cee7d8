"""The exceptions and the warning that paretune raises on purpose."""

import difflib
import errno
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class InputError(ValueError):
    """The user's input is invalid. The command line prints the message and exits with 2."""


class RunError(RuntimeError):
    """The work could not be done. The command line prints the message and exits with 1."""


class TrialPruned(Exception):
    """Raised by a script's `report` to end the trial. The script should let it propagate."""


class DamagedFileWarning(UserWarning):
    """A file of a run directory cannot be read, and its contents are derived from other files."""


def suggest_spelling(name: object, valid_names: Iterable[object]) -> str:
    """Returns " Did you mean 'x'?" for the valid name nearest to `name`, or "" if none is near."""
    spellings = {str(valid_name).casefold(): str(valid_name) for valid_name in valid_names}
    nearest = difflib.get_close_matches(str(name).casefold(), spellings, n=1, cutoff=0.5)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


@contextmanager
def translate_disk_errors(path: Path) -> Iterator[None]:
    """Turns a failure to write at `path` into a one-line error that names its cause."""
    hint = " Free some disk space, then repeat the command."
    try:
        yield
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    except OSError as error:
        if error.errno not in (*_DISK_ERRNOS, errno.EROFS):
            raise
        raise RunError(
            f"Cannot write {path}: {error.strerror}.{hint * (error.errno != errno.EROFS)}"
        ) from None
    except sqlite3.OperationalError as error:
        is_full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
        raise RunError(f"Cannot write {path}: {error}.{hint * is_full}") from None
