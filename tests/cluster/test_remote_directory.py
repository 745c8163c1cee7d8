"""The upload protocol, interrupted or interleaved at each of its file system operations."""

import itertools
import json
import shutil

import pytest
from cluster.trees import read_tree, write_tree

from paretune.cluster.remote_directory import RemoteDirectory

OLD = {"front.json": b"old", "models/0/model": b"old", "models/1/model": b"removed", "rows.gz": b"same"}
NEW = {"front.json": b"new", "models/0/model": b"new", "models/2/model": b"added", "rows.gz": b"same"}


class Killed(BaseException):
    pass


class InterceptedFileSystem:
    """Calls `action` before operation number `index`. A write that it kills leaves a truncated file."""

    def __init__(self, remote, index, action):
        self._filesystem, remote._filesystem = remote._filesystem, self
        self._index, self._action, self._counter = index, action, itertools.count()
        self.type_name, self.has_acted = self._filesystem.type_name, False

    def __getattr__(self, name):
        def call_operation(*arguments, **options):
            if next(self._counter) == self._index:
                self.has_acted = True
                try:
                    self._action()
                except Killed:
                    if name == "open_output_stream":
                        with self._filesystem.open_output_stream(*arguments, **options) as stream:
                            stream.write(b"{")
                    raise
            return getattr(self._filesystem, name)(*arguments, **options)

        return call_operation


def kill():
    raise Killed


def download(uri, directory):
    shutil.rmtree(directory, ignore_errors=True)
    remote = RemoteDirectory(uri)
    assert remote.download(directory)
    return remote, read_tree(directory)


def prepare_cases(tmp_path, root):
    """Yield an index, and a new URI that holds OLD with its writer."""
    for index in itertools.count():
        writer = RemoteDirectory(uri := f"{root}/{index}")
        writer.upload(write_tree(tmp_path / "old", OLD))
        yield index, uri, writer


@pytest.fixture(params=["local", "fsspec"])
def root(request, tmp_path):
    return f"{tmp_path.as_uri()}/remote" if request.param == "local" else f"memory://{tmp_path.name}"


@pytest.mark.parametrize("is_same_writer", [False, True])
def test_kill_at_any_operation_leaves_the_old_or_the_new_copy(tmp_path, root, is_same_writer):
    new, outcomes = write_tree(tmp_path / "new", NEW), []
    for index, uri, writer in prepare_cases(tmp_path, root):
        InterceptedFileSystem(writer, index, kill)
        try:
            writer.upload(new)
            break
        except Killed:
            reader, files = download(uri, tmp_path / "download")
        outcomes.append([OLD, NEW].index(files))
        (writer if is_same_writer else reader).upload(new)
        assert download(uri, tmp_path / "download")[1] == NEW
        assert {name: reader._read(name) for name in NEW} == NEW
        assert (len(reader._list(".paretune")), reader._list("models/1")) == (1, [])
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}


def test_download_during_an_upload_is_consistent(tmp_path, root):
    new = write_tree(tmp_path / "new", NEW)
    for index, uri, writer in prepare_cases(tmp_path, root):
        reader = RemoteDirectory(uri)
        filesystem = InterceptedFileSystem(reader, index, lambda writer=writer: writer.upload(new))
        assert reader.download(tmp_path / f"download{index}")
        assert read_tree(tmp_path / f"download{index}") in (OLD, NEW)
        if not filesystem.has_acted:
            break


def test_only_one_of_two_new_writers_commits(tmp_path, root):
    trees = {"old": OLD, "new": NEW}
    for index in itertools.count():
        uri, committed_names = f"{root}/{index}", []

        def upload(remote, name, committed_names=committed_names):
            try:
                remote.upload(write_tree(tmp_path / name, trees[name]))
                committed_names.append(name)
            except FileExistsError:
                pass

        first, second = RemoteDirectory(uri), RemoteDirectory(uri)
        filesystem = InterceptedFileSystem(first, index, lambda second=second: upload(second, "new"))
        upload(first, "old")
        (committed_name,) = committed_names
        assert download(uri, tmp_path / "download")[1] == trees[committed_name]
        if not filesystem.has_acted:
            break


def test_unchanged_files_are_not_uploaded_again(tmp_path):
    remote = RemoteDirectory(str(tmp_path / "remote"))
    remote.upload(write_tree(tmp_path / "old", OLD))
    inode = (tmp_path / "remote/rows.gz").stat().st_ino
    remote.upload(write_tree(tmp_path / "new", NEW))
    assert (tmp_path / "remote/rows.gz").stat().st_ino == inode


def test_changed_file_is_reported(tmp_path):
    RemoteDirectory(uri := str(tmp_path / "remote")).upload(write_tree(tmp_path / "old", OLD))
    (tmp_path / "remote/front.json").write_text("edited")
    with pytest.raises(OSError, match=r"front\.json is missing, or was changed"):
        download(uri, tmp_path / "download")


def test_manifest_cannot_name_a_path_outside_the_directory(tmp_path):
    RemoteDirectory(uri := str(tmp_path / "remote")).upload(write_tree(tmp_path / "old", OLD))
    (path,) = (tmp_path / "remote/.paretune").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"removed_files": ["../old/front.json"]}))
    assert not RemoteDirectory(uri).download(tmp_path / "download")
