"""URIs of pyarrow and fsspec file systems. Their credentials stay out of messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

_ARROW_SCHEMES = ("abfs", "abfss", "gcs", "gs", "hdfs", "s3", "viewfs")
# The second alternative matches a password with an unescaped /, ? or #, where a port would be.
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]+)://(?P<login>[^/?#]*@|[^/?#:\[]*:(?!\d+[/?#]).*@)?"
    r"(?P<location>[^?#]*)(?P<query>.*)",
    re.IGNORECASE | re.DOTALL,
)
# pyarrow's options that hold no secret.
_PUBLIC_OPTION = re.compile(r"(region|scheme|endpoint_override|allow_\w+|tls_\w+|enable_tls|\w+_seconds)=")


class FileSystemError(Exception):
    """An operation on a file system failed. The message is the cause, without credentials."""


def redact_url(url: str) -> str:
    """Return `url` without its credentials, query and fragment. Other strings are unchanged."""
    return "::".join(
        f"{match['scheme']}://{_get_container(match)}{match['location']}"
        if (match := _URL.match(part))
        else part
        for part in split_chain(url)
    )


def find_secrets(url: str) -> list[str]:
    """Return the parts of `url` that may be credentials: a login with a password, and unknown options."""
    secrets: list[str] = []
    for match in filter(None, map(_URL.match, split_chain(url))):
        if ":" in (match["login"] or ""):
            secrets += match["login"].removesuffix("@").split(":", 1)
        options = re.split(r"[?&#]", match["query"])
        secrets += [option.split("=", 1)[-1] for option in options if not _PUBLIC_OPTION.match(option)]
    return list(filter(None, secrets))


def open_filesystem(uri: str) -> tuple[FileSystem, str]:
    """Return the file system of a URI or a local path, and the path within it."""
    from pyarrow import fs

    scheme = match["scheme"].lower() if (match := _URL.match(split_chain(uri)[0])) else None
    if "://" not in uri:
        return fs.LocalFileSystem(), str(Path(uri).expanduser().resolve())
    if scheme == "file":
        return open_filesystem(unquote(uri[len("file://") :].removeprefix("localhost")))
    if scheme in _ARROW_SCHEMES:
        address, separator, query = uri.partition("?")
        filesystem, path = fs.FileSystem.from_uri(address.replace(" ", "%20") + separator + query)
    else:
        import fsspec

        implementation, path = fsspec.url_to_fs(uri)
        filesystem = fs.PyFileSystem(fs.FSSpecHandler(implementation))
    return filesystem, path.rstrip("/")


@contextmanager
def translate_filesystem_errors(uri: str) -> Iterator[None]:
    """Turn any error into a `FileSystemError` whose message and traceback lack the credentials in `uri`."""
    try:
        yield
    except Exception as error:  # the file systems share no exception type
        message = " ".join(str(error).replace(uri, redact_url(uri)).split()) or type(error).__name__
        secrets = {form for secret in find_secrets(uri) for form in (secret, unquote(secret))}
        for secret in sorted(secrets, key=len, reverse=True):
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", message)
        raise FileSystemError(message.rstrip(".")) from None


def split_chain(url: str) -> list[str]:
    """fsspec chains file systems, as in zip://table.csv::s3://bucket/tables.zip."""
    return re.split(r"::(?=\w+://)", url)


def _get_container(match: re.Match[str]) -> str:
    """Azure's URIs hold the container where others hold a user name."""
    login = match["login"] or ""
    return login if match["scheme"].lower().startswith("abfs") and ":" not in login else ""
