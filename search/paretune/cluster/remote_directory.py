"""A copy of a directory on any file system, which a reader always sees as one upload left it.

The files are at their usual paths. An upload stages those that changed under .paretune/, commits by
writing a manifest of every file's digest beside them, and only then moves them to their paths. A reader
takes the latest complete manifest, and each file from where it is staged or else from its path. No step
needs an atomic rename or a conditional write, which many object stores lack.
"""

import hashlib
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Annotated

from pyarrow import fs
from pydantic import AfterValidator, BaseModel, ValidationError

from paretune.io.files import replace_atomically
from paretune.io.filesystems import open_filesystem

_STAGING = ".paretune"
_MANIFEST_SUFFIX = ".json"
_FORMAT_VERSION = 1
_MAX_DOWNLOAD_ATTEMPTS = 10
_OBJECT_STORES = ("s3", "gcs")  # which need no directories


def _validate_relative_path(path: str) -> str:
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
        raise ValueError(f"{path} is outside the directory")
    return path


RelativePath = Annotated[str, AfterValidator(_validate_relative_path)]


class Manifest(BaseModel):
    """One upload. Its staged files are named ID.INDEX, by their index in `digests`."""

    format: int = _FORMAT_VERSION
    id: str = ""  # GENERATION-RANDOM, which sorts by generation; empty before the first upload
    digests: dict[RelativePath, str] = {}  # SHA-256
    removed_files: list[RelativePath] = []  # since the previous upload
    running_until: float = 0  # the Unix time by which a live writer uploads again


class RemoteDirectory:
    """Raises what its file system raises: call it within `translate_filesystem_errors`.

    Attributes:
        manifest: The upload that this object last read or wrote, on which its next one builds.
    """

    def __init__(self, uri: str) -> None:
        self._filesystem, self._root = open_filesystem(uri)
        self.local_path = Path(self._root) if self._filesystem.type_name == "local" else None
        self.manifest = Manifest()
        self._writer_id = secrets.token_hex(8)
        self._digest_cache: dict[str, tuple[tuple[int, int, int], str]] = {}

    def list_unmanaged_names(self) -> list[str]:
        """Return the names at the top that an upload would not have written before its first commit."""
        return [name for name in self._list("") if name != _STAGING]

    def download(self, directory: Path, cache: Path | None = None) -> bool:
        """Write the latest upload's files to `directory`, reusing equal ones there or in `cache`.

        Returns False if nothing has been uploaded.
        """
        previous_files: set[str] = set()
        for _ in range(_MAX_DOWNLOAD_ATTEMPTS):
            previous_id, (self.manifest, names) = self.manifest.id, self._read_manifest()
            missing_file = self._download_files(directory, cache, names)
            previous_files |= self.manifest.digests.keys()
            if missing_file is None:
                for file in previous_files - self.manifest.digests.keys():
                    (directory / file).unlink(missing_ok=True)
                return bool(self.manifest.id)
            if self.manifest.id == previous_id:
                raise OSError(f"its {missing_file} is missing, or was changed after the upload")
        raise OSError(f"it changed during each of {_MAX_DOWNLOAD_ATTEMPTS} downloads")

    def upload(self, directory: Path, running_until: float = 0) -> None:
        """Make the copy equal to `directory`, unless another writer has committed since `manifest`."""
        previous, names = self._read_manifest()
        self._require_owned_manifest(previous.id)
        self.manifest = previous
        self._move_staged_files(names)  # of an upload that ended after its commit
        generation = int(previous.id.partition("-")[0] or 0) + 1
        manifest = Manifest(id=f"{generation:010}-{self._writer_id}", running_until=running_until)
        self._create_directory(_STAGING)
        self._delete_staged(name for name in names if name.startswith(manifest.id))  # of a failed attempt
        for file in list_files(directory):
            self._stage_file(directory, file, manifest)
        manifest.removed_files = sorted(previous.digests.keys() - manifest.digests.keys())
        self._write(f"{_STAGING}/{manifest.id}{_MANIFEST_SUFFIX}", manifest.model_dump_json().encode())
        # Of two writers that commit at once, at least one lists the other's manifest, and deletes its own.
        known_names, names = names, self._list(_STAGING)
        new_manifests = [
            name for name in names if name.endswith(_MANIFEST_SUFFIX) and name not in known_names
        ]
        try:
            for name in new_manifests:
                self._require_owned_manifest(name.removesuffix(_MANIFEST_SUFFIX))
        except FileExistsError:
            self._delete_staged([manifest.id + _MANIFEST_SUFFIX])
            raise
        self.manifest = manifest
        self._move_staged_files(names)
        self._delete_staged(
            name
            for name in self._list(_STAGING)
            if name.partition("-")[0] <= f"{generation:010}" and name != manifest.id + _MANIFEST_SUFFIX
        )

    def _require_owned_manifest(self, manifest_id: str) -> None:
        if manifest_id != self.manifest.id and not manifest_id.endswith(self._writer_id):
            raise FileExistsError("another process has written or deleted the copy since this one started")

    def _read_manifest(self) -> tuple[Manifest, list[str]]:
        """Return the latest complete manifest, and the names in the staging directory."""
        names = self._list(_STAGING)
        for name in sorted((name for name in names if name.endswith(_MANIFEST_SUFFIX)), reverse=True):
            try:
                manifest = Manifest.model_validate_json(self._read(f"{_STAGING}/{name}"))
            except ValidationError:  # its writer was killed
                continue
            except FileNotFoundError:
                if self._list(_STAGING) == names:
                    raise
                return self._read_manifest()  # a later upload has replaced it
            if manifest.format > _FORMAT_VERSION:
                raise OSError(f"it has storage format {manifest.format}, which needs a later paretune")
            return manifest, names
        return Manifest(), names

    def _download_files(self, directory: Path, cache: Path | None, staged_names: list[str]) -> str | None:
        """Return the first file that is not found with its digest."""
        # The files at the top change most often, so they are read right after the manifest.
        for index, (file, digest) in reversed(list(enumerate(self.manifest.digests.items()))):
            if _compute_file_digest(directory / file) == digest:
                continue
            with suppress(FileNotFoundError), replace_atomically(directory / file) as partial_path:
                if cache and _compute_file_digest(cache / file) == digest:
                    shutil.copyfile(cache / file, partial_path)
                else:
                    name = f"{self.manifest.id}.{index}"
                    sources = [f"{_STAGING}/{name}", file] if name in staged_names else [file]
                    partial_path.write_bytes(self._read_verified(sources, digest))
            if _compute_file_digest(directory / file) != digest:
                return file
        return None

    def _read_verified(self, sources: list[str], digest: str) -> bytes:
        for source in sources:
            with suppress(FileNotFoundError):
                if hashlib.sha256(content := self._read(source)).hexdigest() == digest:
                    return content
        raise FileNotFoundError

    def _stage_file(self, directory: Path, file: str, manifest: Manifest) -> None:
        stat = (directory / file).stat()
        version = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
        digest = self.manifest.digests.get(file, "")
        if self._digest_cache.get(file) != (version, digest):
            content = (directory / file).read_bytes()  # once, since a log may grow meanwhile
            previous_digest, digest = digest, hashlib.sha256(content).hexdigest()
            if digest != previous_digest:
                self._write(f"{_STAGING}/{manifest.id}.{len(manifest.digests)}", content)
            self._digest_cache[file] = (version, digest)
        manifest.digests[file] = digest

    def _move_staged_files(self, staged_names: list[str]) -> None:
        for index, file in enumerate(self.manifest.digests):
            if (name := f"{self.manifest.id}.{index}") in staged_names:
                self._create_directory(file.rpartition("/")[0])
                paths = self._get_path(f"{_STAGING}/{name}"), self._get_path(file)
                try:
                    self._filesystem.move(*paths)
                except NotImplementedError:  # Azure Blob Storage without a hierarchical namespace
                    self._filesystem.copy_file(*paths)
        for file in self.manifest.removed_files:
            self._delete(file)

    def _list(self, directory: str) -> list[str]:
        selector = fs.FileSelector(self._get_path(directory), allow_not_found=True)
        return [info.base_name for info in self._filesystem.get_file_info(selector)]

    def _read(self, file: str) -> bytes:
        with self._filesystem.open_input_stream(self._get_path(file), compression=None) as stream:
            return stream.read()

    def _write(self, file: str, content: bytes) -> None:
        with self._filesystem.open_output_stream(self._get_path(file), compression=None) as stream:
            stream.write(content)

    def _delete(self, file: str) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.delete_file(self._get_path(file))

    def _delete_staged(self, names: Iterable[str]) -> None:
        for name in names:
            self._delete(f"{_STAGING}/{name}")

    def _create_directory(self, directory: str) -> None:
        if self._filesystem.type_name not in _OBJECT_STORES:
            self._filesystem.create_dir(self._get_path(directory))

    def _get_path(self, file: str) -> str:
        return f"{self._root}/{file}" if file else self._root


def list_files(directory: Path) -> list[str]:
    """Models and weights come before the files at the top, which refer to them."""
    paths = [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]
    return [path.as_posix() for path in sorted(paths, key=lambda path: (-len(path.parts), path))]


def _compute_file_digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
