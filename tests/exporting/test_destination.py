"""What an export may replace in its output directory."""

import json
import os
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import pytest
from exporting.files import list_names, read_tree

import paretune
from paretune.errors import InputError


@pytest.fixture(scope="module")
def complete_export(numeric_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    paretune.export(numeric_run, out=directory, trial=numeric_run.cards[0].name, format="savedmodel,onnx")
    return directory


@pytest.fixture
def previous_export(complete_export, tmp_path):
    return shutil.copytree(complete_export, tmp_path / "model")


def assert_refused(run, directory, name, **options):
    before = read_tree(directory)
    with pytest.raises(InputError, match=f"Refusing to overwrite {directory / name}:"):
        paretune.export(run, out=directory, **options)
    assert read_tree(directory) == before


def remove_checksums(directory):
    """Make the export look like one of release 0.1."""
    card = json.loads((directory / "card.json").read_bytes())
    del card["sha256"]
    (directory / "card.json").write_text(json.dumps(card))


def save_user_model(path):
    import keras

    keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]).save(path)


def save_fine_tuned_model(path):
    import keras

    model = keras.saving.load_model(path)
    model.compile("sgd", "mse")
    model.save(path)


def write_notes(path):
    path.write_text("{}")


def add_notes(path):
    write_notes(path / "notes.txt")


@pytest.mark.parametrize("name", ["model.keras", "card.json", "signature.json", "model.onnx", "saved_model"])
@pytest.mark.parametrize("create", [write_notes, Path.mkdir, lambda path: path.symlink_to("missing")])
def test_user_file_is_not_overwritten(numeric_run, tmp_path, name, create):
    create(tmp_path / name)
    assert_refused(numeric_run, tmp_path, name, format="savedmodel,onnx")


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize(
    ("name", "modify"),
    [
        ("model.keras", save_user_model),
        ("model.keras", save_fine_tuned_model),
        ("model.onnx", write_notes),
        ("saved_model", add_notes),
    ],
)
def test_modified_file_is_not_overwritten(numeric_run, previous_export, name, modify, has_checksums):
    if not has_checksums:
        remove_checksums(previous_export)
    modify(previous_export / name)
    assert_refused(numeric_run, previous_export, name, format="savedmodel,onnx")


def test_edited_card_is_not_overwritten(numeric_run, previous_export):
    path = previous_export / "card.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"approved": True}))
    assert_refused(numeric_run, previous_export, "card.json")


@pytest.mark.parametrize("has_checksums", [True, False])
def test_stale_formats_are_removed_unless_modified(numeric_run, previous_export, has_checksums):
    if not has_checksums:
        remove_checksums(previous_export)
    directory = shutil.copytree(previous_export, previous_export.with_name("modified"))
    paretune.export(numeric_run, out=previous_export, trial="ensemble")
    assert list_names(previous_export) == {"model.keras", "card.json"}
    write_notes(directory / "model.onnx")
    paretune.export(numeric_run, out=directory, trial="ensemble")
    assert list_names(directory) == {"model.keras", "card.json", "model.onnx"}


def test_export_of_release_0_1_is_replaced(numeric_run, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format_1.tar.xz") as archive:
        archive.extractall(tmp_path)
    card = paretune.export(numeric_run, out=tmp_path / "export")
    assert (tmp_path / "export/model.keras").read_bytes() == numeric_run.get_model_path(card).read_bytes()


@pytest.mark.parametrize("has_checksums", [True, False])
def test_edited_code_is_not_overwritten(custom_run, tmp_path, has_checksums):
    paretune.export(custom_run, out=tmp_path, allow_code=True)
    if not has_checksums:
        remove_checksums(tmp_path)
    os.utime(tmp_path / "card.json", (0, 0))
    write_notes(tmp_path / "code/custom.py")
    assert_refused(custom_run, tmp_path, "code/custom.py", allow_code=True)


def test_original_of_the_exported_code_is_never_removed(custom_run, numeric_run, tmp_path):
    shutil.copytree(custom_run.directory / "code", tmp_path / "code")
    paretune.export(custom_run, out=tmp_path, allow_code=True)
    paretune.export(numeric_run, out=tmp_path)
    assert read_tree(tmp_path / "code") == read_tree(custom_run.directory / "code")


def test_repeated_export_is_atomic(numeric_run, tmp_path):
    single = numeric_run.cards[0].name
    (tmp_path / "model.onnx").write_text("the user's own")
    paretune.export(numeric_run, out=tmp_path, trial=single, format="savedmodel")
    before = read_tree(tmp_path)
    paretune.export(numeric_run, out=tmp_path, trial=single)
    assert read_tree(tmp_path) == before
    assert json.loads((tmp_path / "signature.json").read_bytes())["files"] == {"savedmodel": "saved_model"}

    with (
        mock.patch(
            "paretune.exporting.converters.write_saved_model", side_effect=ValueError("no such layer")
        ),
        pytest.raises(InputError, match="SavedModel does not support this model: no such layer"),
    ):
        paretune.export(numeric_run, out=tmp_path, trial="ensemble", format="savedmodel")
    assert read_tree(tmp_path) == before

    def rename(source, target, real=Path.rename):
        if target == tmp_path / "model.keras" and source.name == "model.keras":
            raise KeyboardInterrupt
        return real(source, target)

    with mock.patch.object(Path, "rename", rename), pytest.raises(KeyboardInterrupt):
        paretune.export(numeric_run, out=tmp_path, trial="ensemble")
    assert read_tree(tmp_path) == before

    paretune.export(numeric_run, out=tmp_path, trial="ensemble")
    assert list_names(tmp_path) == {"model.keras", "card.json", "model.onnx"}


def test_run_directory_is_not_an_output_directory(numeric_run):
    for out in (numeric_run.directory, numeric_run.directory / "models" / "ensemble"):
        with pytest.raises(InputError, match="belongs to a run"):
            paretune.export(numeric_run, out=out)
