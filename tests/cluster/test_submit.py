"""What `submit` validates and stages before it connects."""

import shutil
import subprocess
import sys

import pytest

from paretune import cluster
from paretune.cluster.upload import stage_inputs
from paretune.config.loading import load_config
from paretune.errors import InputError


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def stage_and_copy(space, data, tmp_path, **options):
    """The space file as the head gets it, once the originals are gone."""
    inside = stage_inputs(space, tmp_path / "staged", data=data, **options)
    shutil.copytree(tmp_path / "staged", tmp_path / "head")
    shutil.rmtree(tmp_path / "client")
    return load_config(tmp_path / "head" / inside), (tmp_path / "head" / inside).parent


def test_every_referenced_file_is_uploaded(tmp_path):
    client = tmp_path / "client"
    for name in ("tables/a b.csv", "held/test.csv", "spaces/valid.csv", "spaces/net.py", "code/loss.py"):
        write_file(client / name, name)
    write_file(client / "spaces/private.txt", "not named")
    space = f"""
        data: {{path: ../tables/a b.csv, test_path: {client}/held/test.csv, validation_path: valid.csv}}
        heads: {{007: {{loss: '{client}/code/loss.py:mine'}}, no: {{loss: mse}}, other: null}}
        model: net.py:build
    """
    config, directory = stage_and_copy(write_file(client / "spaces/space.yaml", space), None, tmp_path)
    assert (config.data.path, config.model) == ("../tables/a b.csv", "net.py:build")
    assert list(config.heads) == ["007", "no", "other"]
    names = [config.data.path, config.data.test_path, config.data.validation_path]
    names += [reference.rpartition(":")[0] for reference in config.code_references]
    contents = [(directory / name).read_text() for name in names]
    assert contents == [
        "tables/a b.csv",
        "held/test.csv",
        "spaces/valid.csv",
        "spaces/net.py",
        "code/loss.py",
    ]
    assert not (directory / "private.txt").exists()


@pytest.mark.parametrize(
    "section", ["data: missing.csv", "data: {example: line}", "data: {sha256: '00'}", ""]
)
def test_data_replaces_the_table_and_is_relative_to_the_current_directory(tmp_path, monkeypatch, section):
    write_file(tmp_path / "client/mine.csv", "mine")
    space = write_file(tmp_path / "client/spaces/space.yaml", f"{section}\nheads: [y]")
    monkeypatch.chdir(tmp_path)
    config, directory = stage_and_copy(space, "client/mine.csv", tmp_path)
    assert (directory / config.data.path).read_text() == "mine"
    assert (config.data.example, config.data.sha256) == (None, None)


def test_lists_and_globs_are_expanded_in_order(tmp_path, monkeypatch):
    for name in ("parts/10.csv", "parts/2.csv", "a[1].csv", "test/a.csv", "test/b.csv"):
        write_file(tmp_path / "client" / name, name)
    text = "data: [parts/*.csv, 'http://127.0.0.1:9/a.csv', 'a[1].csv']\nheads: [y]"
    monkeypatch.chdir(tmp_path)
    space = write_file(tmp_path / "client/space.yaml", text)
    config, directory = stage_and_copy(space, None, tmp_path, test_data="client/test/*.csv")
    assert config.data.path == ["parts/2.csv", "parts/10.csv", "http://127.0.0.1:9/a.csv", "a[1].csv"]
    assert config.data.test_path == ["test/a.csv", "test/b.csv"]
    assert len(list(directory.rglob("*.csv"))) == 5


def test_train_script_is_uploaded(tmp_path):
    write_file(tmp_path / "client/script.py", "source")
    text = "train: ../script.py:train\nobjectives: {val_loss: minimize}\nspace: {width: [8, 16]}"
    config, directory = stage_and_copy(
        write_file(tmp_path / "client/spaces/space.yaml", text), None, tmp_path
    )
    assert config.train == "../script.py:train"
    assert (directory / "../script.py").read_text() == "source"


def test_url_is_not_uploaded(tmp_path):
    space = write_file(tmp_path / "client/space.yaml", "data: https://example.org/a.csv\nheads: [y]")
    assert stage_and_copy(space, None, tmp_path)[0].data.path == "https://example.org/a.csv"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("data: missing.csv\nheads: [y]", {}, "missing.csv to the cluster: there is no such file"),
        ("data: {test: 0.1}\nheads: [y]", {}, "names no table"),
        ("data: {example: line}\nhaeds: [y]", {}, "Did you mean 'heads'"),
        ("", {"name": "../up"}, "cannot name a search"),
        ("", {"name": "a b"}, "cannot name a search"),
        ("", {"name": ""}, "cannot name a search"),
        ("", {"out": "here"}, "needs --wait"),
        ("", {"out": __file__, "wait": True}, "is not a fetch of space"),
        (
            "data: {example: line}\nheads: [y]",
            {"storage": "s3://key:secret@bucket/a"},
            "of s3://bucket/a has",
        ),
        ("data: {example: line}\nheads: [y]", {"storage": "abfs://c@a/b?sig=secret"}, "may be a credential"),
        ("", {"options": ["--out=here"]}, "--out cannot be forwarded"),
    ],
)
def test_invalid_input_is_rejected_before_connecting(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        cluster.submit(tmp_path / "no-cluster.yaml", write_file(tmp_path / "space.yaml", text), **options)


def test_commands_import_no_large_library():
    code = "import sys, paretune.cluster.commands; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"ray", "pydantic", "yaml", "numpy"}.isdisjoint(modules)
