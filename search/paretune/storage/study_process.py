"""A process that appends trials to study.db. It runs as a script, and imports only Optuna.

`Study.add_trial` costs the driver as much CPU time as the rest of a trial, and then waits for the disk.
"""

import os
import sqlite3
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

_MAX_BATCH_SIZE = 16  # trials in one transaction


class StudyProcess:
    """Trials are committed in order. Methods raise `sqlite3.OperationalError` if a commit has failed."""

    def __init__(self, url: str) -> None:
        self.pending_count = 0  # sent, and not yet committed
        self._error: Exception | None = None
        self._connection, child_connection = Pipe()
        with child_connection:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, url, str(child_connection.fileno()), str(os.getpid())],
                pass_fds=[child_connection.fileno()],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the driver
            )

    def add(self, trial: FrozenTrial) -> None:
        """Blocks while the pipe is full, which bounds the pending trials."""
        self.pending_count += 1
        try:
            self._connection.send(trial)
        except ConnectionError:
            self.poll(should_wait=True)  # raises the cause

    def poll(self, *, should_wait: bool) -> None:
        """Updates `pending_count`. With `should_wait` it becomes 0."""
        while self.pending_count and not self._error and (should_wait or self._connection.poll()):
            try:
                reply = self._connection.recv()
            except EOFError, ConnectionError:
                reply = sqlite3.OperationalError(
                    f"study.db's writer exited with status {self._process.wait()}"
                )
                reply.sqlite_errorcode = sqlite3.SQLITE_ERROR
            if isinstance(reply, Exception):
                self._error = reply
            else:
                self.pending_count -= reply
        if self._error:
            raise self._error

    def close(self) -> None:
        self._connection.close()
        self._process.wait()


def _serve(url: str, connection: Connection, driver_pid: int) -> None:
    import optuna
    import sqlalchemy

    storage = optuna.storages.RDBStorage(url, engine_kwargs={"connect_args": {"timeout": 60}})
    study = optuna.load_study(study_name=None, storage=storage)

    @sqlalchemy.event.listens_for(storage.engine, "handle_error")
    def raise_original_error(context: Any) -> None:
        """Optuna would retry the last trial alone, after the rollback of those before it."""
        raise context.original_exception

    with storage.engine.connect() as database:
        # Optuna's sessions join this connection's transaction, so a batch waits for the disk once.
        storage.remove_session()
        storage.scoped_session.configure(bind=database, autoflush=False)
        while True:
            trials = [connection.recv()]
            while len(trials) < _MAX_BATCH_SIZE and connection.poll():
                trials.append(connection.recv())
            with database.begin():
                study.add_trials(trials)
                if os.getppid() != driver_pid:  # it was killed, and a resume may own the study by now
                    raise EOFError
            connection.send(len(trials))


if __name__ == "__main__":
    driver = Connection(int(sys.argv[2]))
    try:
        _serve(sys.argv[1], driver, int(sys.argv[3]))
    except sqlite3.Error as error:
        driver.send(error)
    except EOFError:
        os._exit(0)  # the driver waits, and the interpreter's shutdown is slow
