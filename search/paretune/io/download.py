"""Downloading a table by URL. Passwords and query strings stay out of messages and file names."""

import atexit
import hashlib
import re
import shutil
import tempfile
import urllib.parse
from pathlib import Path

import platformdirs

from paretune.errors import InputError
from paretune.io import limits
from paretune.io.files import replace_atomically
from paretune.io.filesystems import (
    FileSystemError,
    open_filesystem,
    redact_url,
    split_chain,
    translate_filesystem_errors,
)

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 20


def fetch(url: str, sha256: str | None = None) -> Path:
    """Download `url` and return the path of the local copy.

    Only a digest proves that a copy is current. With `sha256` the copy is cached for later calls;
    without it, every call downloads to a temporary file that is deleted when the process exits.
    """
    import requests  # deferred, so that `redact_url` is cheap to import
    import urllib3

    try:
        path = _choose_directory(sha256) / get_file_name(url)
        if not (sha256 and path.is_file() and _compute_sha256(path) == sha256.lower()):
            with replace_atomically(path) as partial_path:
                is_http = url.lower().startswith(("http://", "https://"))
                (_download_file if is_http else _copy_from_filesystem)(url, partial_path)
                if sha256 and (digest := _compute_sha256(partial_path)) != sha256.lower():
                    raise InputError(f"its SHA-256 is {digest}, but data.sha256 is {sha256}")
        return path
    except (InputError, FileSystemError) as error:
        cause = str(error).rstrip(".")
    # The libraries' messages quote the URL, so they are not shown.
    except ValueError:
        cause = "the URL is invalid (percent-encode special characters in a password)"
    except urllib3.exceptions.ProtocolError:
        cause = "the connection closed early"
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        cause = f"the request failed with {type(error).__name__}"
    except OSError as error:
        cause = str(error)
    raise InputError(
        f"Could not download {redact_url(url)}: {cause}. Download the table yourself and pass it with --data."
    )


def _download_file(url: str, path: Path) -> None:
    import requests

    # The body is not decoded, so that `sha256` is the digest of the file as published.
    headers = {"Accept-Encoding": "identity", "Cache-Control": "no-cache"}
    credentials = requests.utils.get_auth_from_url(url)  # explicit, or ~/.netrc would override them
    auth = requests.auth.HTTPBasicAuth(*map(str.encode, credentials)) if any(credentials) else None
    with requests.get(url, auth=auth, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if not response.ok:
            raise InputError(f"the server responded with HTTP status {response.status_code}")
        is_html = "text/html" in response.headers.get("Content-Type", "")
        with path.open("wb") as file:
            for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=False):
                if is_html and not file.tell() and chunk.lstrip().startswith(b"<"):
                    raise InputError("the server sent a web page")
                file.write(chunk)
                limits.check("it", "bytes when unpacked", file.tell())


def _copy_from_filesystem(uri: str, path: Path) -> None:
    with translate_filesystem_errors(uri):
        filesystem, source = open_filesystem(uri)
        if not filesystem.get_file_info(source).is_file:
            raise FileNotFoundError(
                "there is no such file (a URI names one file, not a directory or a pattern)"
            )
        with filesystem.open_input_stream(source, compression=None) as stream, path.open("wb") as file:
            while chunk := stream.read(_CHUNK_BYTES):
                file.write(chunk)
                limits.check("it", "bytes when unpacked", file.tell())


def _choose_directory(sha256: str | None) -> Path:
    if sha256:
        return platformdirs.user_cache_path("paretune") / re.sub(r"\W", "_", sha256.lower())
    directory = Path(tempfile.mkdtemp(prefix="paretune-download-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


def get_file_name(url: str) -> str:
    name = urllib.parse.unquote(split_chain(redact_url(url))[0]).rpartition("/")[2]
    return re.sub(r"[^\w.-]|^\.+", "_", name)[-60:] or "table"


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
