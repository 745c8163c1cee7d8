"""An export's output directory. Only what an earlier export wrote, and nobody has changed since, is replaced.

An entry is a file or saved_model/, named by its path relative to the output directory. The exported
card.json records the checksum of each entry, its own included.
"""

import hashlib
import json
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from paretune.errors import InputError
from paretune.exporting.formats import FORMATS, SIGNATURE_FILE, Format, Signature
from paretune.inference.loading import CARD_FILE, MODEL_FILE
from paretune.storage.directory import CODE
from paretune.storage.records import ModelCard, read_card
from paretune.user_code import get_file_name

_CHECKSUMS_KEY = "sha256"
_MODEL_NAME = "paretune"  # of every Keras model that release 0.1 built
_SAVED_MODEL_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}
_COPY_SECONDS = 2  # by which copying a directory may reorder its files' modification times


@contextmanager
def create_staging_directory(output_directory: Path) -> Iterator[Path]:
    """Yield an empty directory on the same file system. On failure, remove the directories that it created."""
    created = [path for path in (output_directory, *output_directory.parents) if not path.exists()]
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=output_directory, prefix=".export-") as directory:
            yield Path(directory)
    except BaseException:
        for path in created:
            with suppress(OSError):
                path.rmdir()
        raise


def validate_output_directory(output_directory: Path, formats: Sequence[Format]) -> None:
    """Raise InputError, before any slow work, if the export would overwrite a run or the user's files."""
    resolved = output_directory.resolve()
    possible_runs = [path.parent for path in (resolved, *resolved.parents) if path.name == "models"]
    if any((path / "run.json").exists() for path in (resolved, *possible_runs)):
        raise InputError(f"{output_directory} belongs to a run. Choose another directory with --out.")
    entries = [MODEL_FILE, CARD_FILE, *(format.file_name for format in formats)]
    entries += [SIGNATURE_FILE] if formats else []
    _require_replaceable(output_directory, entries, _find_exported_entries(output_directory))


def commit_staged_files(staging_directory: Path, output_directory: Path, card: ModelCard) -> None:
    """Move the staged export into place. An earlier export's other formats stay if the model is the same."""
    exported = _find_exported_entries(output_directory)
    paths = [*staging_directory.iterdir(), *(staging_directory / CODE).glob("*")]
    staged = {
        path.relative_to(staging_directory).as_posix(): _compute_checksum(path)
        for path in paths
        if path != staging_directory / CODE
    }
    retained = {}
    if exported.get(MODEL_FILE) == staged[MODEL_FILE]:
        file_names = {format.file_name for format in FORMATS.values()} - staged.keys()
        retained = {name: checksum for name, checksum in exported.items() if name in file_names}
    if formats := [format for format in FORMATS.values() if format.file_name in staged | retained]:
        signature = staging_directory / SIGNATURE_FILE
        signature.write_text(Signature.from_card(card, formats).model_dump_json(indent=1), "utf-8")
        staged[SIGNATURE_FILE] = _compute_checksum(signature)
    # The user's identical file, such as the original of code/model.py, stays the user's.
    staged = {
        name: checksum
        for name, checksum in staged.items()
        if name in exported or _compute_checksum(output_directory / name) != checksum
    }
    _write_card(staging_directory / CARD_FILE, card, staged | retained)
    added = [*staged, CARD_FILE]
    _require_replaceable(output_directory, added, exported)
    _swap_entries(staging_directory, output_directory, sorted(exported.keys() - retained.keys()), added)


def _require_replaceable(directory: Path, entries: Iterable[str], exported: dict[str, str]) -> None:
    for name in entries:
        if name not in exported and (directory / name).exists(follow_symlinks=False):
            raise InputError(
                f"Refusing to overwrite {directory / name}: no export wrote it, or it has changed since."
                " Move or delete it, or choose another directory with --out."
            )


def _swap_entries(staging_directory: Path, directory: Path, removed: list[str], added: list[str]) -> None:
    """Uses only renames, and undoes them if one fails or is interrupted."""
    moves = [(directory / name, staging_directory / f"previous-{i}") for i, name in enumerate(removed)]
    moves += [(staging_directory / name, directory / name) for name in added]
    started = []
    try:
        for source, target in moves:
            target.parent.mkdir(exist_ok=True)
            started.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(started):
            if not source.exists():
                target.rename(source)
        raise


def _write_card(path: Path, card: ModelCard, checksums: dict[str, str]) -> None:
    document = json.loads(card.model_dump_json())
    document[_CHECKSUMS_KEY] = dict(sorted(checksums.items())) | {CARD_FILE: _hash_document(document)}
    path.write_text(json.dumps(document, indent=1, ensure_ascii=False), "utf-8")


def _find_exported_entries(directory: Path) -> dict[str, str]:
    """Return the checksum of each entry that an export wrote and that is unchanged."""
    try:
        card = read_card(directory / CARD_FILE)
        document = json.loads((directory / CARD_FILE).read_bytes())
    except OSError, ValueError:
        return {}
    recorded = document.pop(_CHECKSUMS_KEY, None)
    names = [MODEL_FILE, SIGNATURE_FILE, *(format.file_name for format in FORMATS.values())]
    names += [f"{CODE}/{get_file_name(card.code)}"] if card.code else []
    actual = {name: checksum for name in names if (checksum := _compute_checksum(directory / name))}
    actual[CARD_FILE] = _hash_document(document)
    if not isinstance(recorded, dict):
        return {name: checksum for name, checksum in actual.items() if _is_format_1_entry(directory, name)}
    return {name: checksum for name, checksum in actual.items() if recorded.get(name) == checksum}


def _is_format_1_entry(directory: Path, name: str) -> bool:
    """Release 0.1 recorded no checksums, so the files beside its card are recognised by their contents."""
    path = directory / name
    try:
        if name == CARD_FILE:
            return True
        if name == MODEL_FILE:
            with zipfile.ZipFile(path) as archive:
                config = json.loads(archive.read("config.json"))
            # A model that the user has trained further keeps its name, but is compiled.
            return config["config"]["name"] == _MODEL_NAME and not config.get("compile_config")
        if path.parent != directory:  # user code
            return path.stat().st_mtime <= (directory / CARD_FILE).stat().st_mtime + _COPY_SECONDS
        signature = Signature.model_validate_json((directory / SIGNATURE_FILE).read_bytes())
        if path.is_dir():
            if not {child.name for child in path.iterdir()} <= _SAVED_MODEL_ENTRIES:
                return False
            path /= "saved_model.pb"
        return name == SIGNATURE_FILE or (
            name in signature.files.values() and _MODEL_NAME.encode() in path.read_bytes()
        )
    except OSError, ValueError, LookupError, zipfile.BadZipFile:
        return False


def _compute_checksum(path: Path) -> str:
    """Return the SHA-256 of a file or of a directory tree, or "" for a link or a missing path."""
    if path.is_dir(follow_symlinks=False):
        return _hash_document({child.name: _compute_checksum(child) for child in path.iterdir()})
    if not path.is_file(follow_symlinks=False):
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_document(document: object) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
