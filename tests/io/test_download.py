import base64
import hashlib
import http.server
import socket
import tempfile
import threading
import traceback
import zipfile

import platformdirs
import pytest

from paretune.errors import InputError
from paretune.io.download import fetch
from paretune.io.filesystems import redact_url
from paretune.io.reading import read_table

BODY = b"a,b\n1,2\n"
DIGEST = hashlib.sha256(BODY).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        body = b"<html>" if "page" in self.path else self.server.body
        self.send_response(404 if "missing" in self.path else 200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body) + ("truncated" in self.path)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.body, server.host = [], BODY, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_url_without_digest_is_never_stale(server):
    url = f"http://{server.host}/table.csv"
    assert fetch(url, DIGEST).read_bytes() == fetch(url).read_bytes() == BODY
    server.body = b"a,b\n3,4\n"
    assert fetch(url).read_bytes() == server.body


def test_copy_is_reused_only_while_its_digest_matches(server):
    url = f"http://{server.host}/data/table.csv.gz?raw=1"
    path = fetch(url, DIGEST)
    assert (path.name, fetch(url, DIGEST.upper()), len(server.requests)) == ("table.csv.gz", path, 1)
    path.write_text("corrupt")
    assert fetch(url, DIGEST).read_bytes() == BODY


@pytest.mark.parametrize("digest", [None, DIGEST])
def test_credentials_are_sent_but_not_stored(server, digest):
    path = fetch(f"http://ada:secret%40@{server.host}/table.csv?token=secret", digest)
    assert server.requests == [
        ("/table.csv?token=secret", f"Basic {base64.b64encode(b'ada:secret@').decode()}")
    ]
    assert "secret" not in str(path)
    assert read_table(path).name == "table.csv"


@pytest.mark.parametrize(
    ("name", "digest", "cause"),
    [
        ("missing", None, "404"),
        ("truncated", None, "closed early"),
        ("page", None, "web page"),
        ("table", "0" * 64, "SHA-256"),
    ],
)
def test_failed_download_leaves_no_file_and_is_redacted(server, tmp_path, name, digest, cause):
    url = f"http://ada:secret@{server.host}/{name}.csv?token=secret"
    with pytest.raises(InputError, match=f"{name}.csv: .*{cause}.*--data") as caught:
        fetch(url, digest)
    assert "secret" not in "".join(traceback.format_exception(caught.value))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("password", "cause"), [("secret", "ConnectionError"), ("secret#1", "percent-encode")]
)
def test_library_errors_do_not_leak_the_url(server, password, cause):
    with socket.socket() as unconnected:  # bound but not listening, so it refuses connections
        unconnected.bind(("127.0.0.1", 0))
        url = f"http://ada:{password}@127.0.0.1:{unconnected.getsockname()[1]}/t.csv?token=secret"
        with pytest.raises(InputError, match=cause) as caught:
            fetch(url)
    assert "secret" not in "".join(traceback.format_exception(caught.value))


def test_other_file_systems_are_read(save, server):
    path = save(BODY)
    with zipfile.ZipFile(archive := path.with_suffix(".zip"), "w") as file:
        file.write(path, "table.csv")
    assert fetch(path.as_uri(), DIGEST).read_bytes() == BODY
    assert fetch(f"zip://table.csv::{archive.as_uri()}").read_bytes() == BODY
    with pytest.raises(InputError, match="no such file"):
        fetch(path.parent.as_uri())
    with pytest.raises(InputError, match="Protocol not known"):
        fetch("unknown://bucket/table.csv")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://ada:p@ss@example.org:8443/t.csv?key=a@b#c", "https://example.org:8443/t.csv"),
        ("s3://key:se/cret@bucket/t.csv?region=x", "s3://bucket/t.csv"),
        ("zip://t.csv::s3://key:secret@bucket/t.zip", "zip://t.csv::s3://bucket/t.zip"),
        ("abfs://container@account/t.csv?sig=secret", "abfs://container@account/t.csv"),
        ("https://token@example.org/t.csv", "https://example.org/t.csv"),
        ("https://ada:p/s?s#@example.org/t.csv", "https://example.org/t.csv"),
        ("https://example.org:8443/data@2/t.csv?to=a@b", "https://example.org:8443/data@2/t.csv"),
        ("HTTP://[::1]:80/t.csv?x", "HTTP://[::1]:80/t.csv"),
        ("data/part?.csv", "data/part?.csv"),
    ],
)
def test_redact_url(url, expected):
    assert redact_url(url) == expected
