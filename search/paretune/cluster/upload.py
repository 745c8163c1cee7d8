"""Staging the files that a search needs on the head."""

import os
from pathlib import Path
from typing import Any

from paretune.cluster.download import remove_files
from paretune.cluster.on_head import copy_run
from paretune.cluster.remote_directory import list_files
from paretune.cluster.storage import open_stored_run
from paretune.config.data import expand_paths
from paretune.config.loading import parse_config, read_document, to_yaml
from paretune.config.overrides import (
    TABLE_KEYS,
    TablePaths,
    get_code_references,
    is_url,
    override_options,
    override_table,
)
from paretune.errors import InputError
from paretune.storage.directory import list_warm_start_files
from paretune.storage.run import Run


def stage_inputs(
    space_file: Path, directory: Path, *, data: TablePaths | None = None, test_data: TablePaths | None = None
) -> Path:
    """Validate the space file, and fill `directory` with it and with links to the files that it references.

    The files keep their paths relative to one another. Returns the space file's path within `directory`.
    """
    document = override_options(read_document(space_file), {})
    for key, table in (("path", data), ("test_path", test_data)):
        document = document if table is None else override_table(document, table, key)
    config = parse_config(document)
    if not (config.train or config.data.path or config.data.example):
        raise InputError(f"{space_file} names no table. Give data.path, or pass --data.")
    base_directory = space_file.parent.resolve()
    files = _make_paths_relative(document, base_directory)
    return _link_inputs(document, base_directory / space_file.name, files, directory)


def stage_warm_start(run: str | os.PathLike[str], directory: Path) -> Path:
    """Copy what a warm start reads of `run` into `directory`, and return the copy's path within that."""
    source = (open_stored_run(run) if isinstance(run, str) and is_url(run) else Run(run)).directory
    path = Path(".warm-start", source.resolve().name)  # a resume compares this name
    (directory / path).mkdir(parents=True)
    copy_run(source, directory / path)  # its search may be running
    files = {file.name for file in list_warm_start_files(directory / path)}
    remove_files(directory / path, set(list_files(directory / path)) - files)
    return path


def _make_paths_relative(document: dict[str, Any], base_directory: Path) -> set[Path]:
    """Rewrite the document's file references, with glob patterns expanded, and return those files."""
    files = set()

    def make_relative(text: str) -> str:
        path = base_directory / Path(text).expanduser()
        if not path.is_file():
            raise InputError(f"Cannot send {path} to the cluster: there is no such file.")
        # A link keeps its own name, which indicates the table's format.
        path = path.parent.resolve() / path.name if ".." in path.parts else path
        files.add(path)
        return os.path.relpath(path, base_directory)

    for key in TABLE_KEYS:
        if tables := document["data"].get(key):
            paths = [p if is_url(p) else make_relative(p) for p in expand_paths(tables, base_directory)]
            document["data"][key] = paths[0] if len(paths) == 1 else paths
    for section, key in get_code_references(document):
        file, _, function = section[key].rpartition(":")
        section[key] = f"{make_relative(file)}:{function}"
    return files


def _link_inputs(document: dict[str, Any], space: Path, files: set[Path], directory: Path) -> Path:
    root = os.path.commonpath([path.parent for path in (space, *files)])
    for path in (space, *files):
        target = directory / path.relative_to(root)
        target.parent.mkdir(parents=True, exist_ok=True)
        if path == space:
            target.write_text(to_yaml(document), encoding="utf-8")
        else:
            target.symlink_to(path)
    return space.relative_to(root)
