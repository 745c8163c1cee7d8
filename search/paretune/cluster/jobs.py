"""Searches as jobs of Ray's Jobs API, reached through the tunnel."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from paretune.cluster.connection import Connection
from paretune.errors import InputError, RunError

if TYPE_CHECKING:
    from ray.job_submission import JobDetails, JobSubmissionClient

_NAME_KEY = "paretune_search"
_STOP_TIMEOUT_SECONDS = 300  # to export the front; Ray's default is 3
_POLL_INTERVAL_SECONDS = 1


class JobClient:
    def __init__(self, client: JobSubmissionClient) -> None:
        self._client = client

    def get_latest(self) -> dict[str, JobDetails]:
        """The last job of each search since Ray started, by the search's name."""
        jobs = sorted(self._client.list_jobs(), key=lambda job: job.start_time or 0)
        return {job.metadata[_NAME_KEY]: job for job in jobs if job.metadata and _NAME_KEY in job.metadata}

    def start(self, name: str, command: str) -> JobDetails:
        identifier = self._client.submit_job(
            entrypoint=command,
            submission_id=f"{name}-{uuid.uuid4().hex[:8]}",
            metadata={_NAME_KEY: name},
            runtime_env={"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_TIMEOUT_SECONDS)}},
        )
        return self._client.get_job_info(identifier)

    def stop(self, job: JobDetails) -> JobDetails:
        self._client.stop_job(str(job.submission_id))
        return self.wait(job)

    def wait(self, job: JobDetails) -> JobDetails:
        while not job.status.is_terminal():
            time.sleep(_POLL_INTERVAL_SECONDS)
            job = self._refresh(job)
        return job

    def get_logs(self, job: JobDetails) -> str:
        return self._client.get_job_logs(str(job.submission_id))

    def follow(self, job: JobDetails) -> str:
        """Print the job's output until the job ends, and return all of it."""
        printed_length = 0
        while True:
            # The status comes first, so that the logs of a finished job are complete.
            job, output = self._refresh(job), self.get_logs(job)
            typer.echo(output[printed_length:], nl=False)  # strips colours unless stdout is a terminal
            printed_length = len(output)
            if job.status.is_terminal():
                return output
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _refresh(self, job: JobDetails) -> JobDetails:
        return self._client.get_job_info(str(job.submission_id))


def is_rejected(job: JobDetails) -> bool:
    return job.driver_exit_code == 2  # the exit status for an InputError


def raise_if_unfinished(job: JobDetails, name: str) -> None:
    if job.status == "STOPPED":
        raise RunError(f"The search {name} was stopped. Submit it again to resume.")
    if is_rejected(job):
        raise InputError(f"The head rejected the search {name}; its output says why.")
    if job.status == "FAILED":
        reason = f"exit status {job.driver_exit_code}" if job.driver_exit_code else job.message
        raise RunError(f"The search {name} failed: {reason}")


@contextmanager
def open_job_client(connection: Connection) -> Iterator[JobClient]:
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    head, file = connection.cluster.head, connection.cluster.file
    try:
        with _bypass_address_overrides():
            yield JobClient(JobSubmissionClient(connection.dashboard_url))
    except AuthenticationError:
        raise RunError(
            f"This machine does not have the token for Ray on {head}. Copy ~/.ray/auth_token from the one"
            f" that started the cluster. If it has not been started, run: ray up {file}"
        ) from None
    except RunError, BrokenPipeError:  # the pipe is this process's stdout, as in `logs | head`
        raise
    except OSError:
        raise RunError(
            f"Ray does not respond on {head}. If the cluster is down, run: ray up {file}"
        ) from None
    except RuntimeError as error:
        raise RunError(f"Ray on {head}: {error}") from None


@contextmanager
def _bypass_address_overrides() -> Iterator[None]:
    """Ray prefers these variables to the address that it is given, and a proxy would see the token."""
    names = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "no_proxy")
    saved = {name: os.environ.pop(name) for name in names if name in os.environ}
    os.environ["no_proxy"] = "127.0.0.1"
    try:
        yield
    finally:
        del os.environ["no_proxy"]
        os.environ.update(saved)
