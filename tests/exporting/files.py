"""Inspecting output directories."""


def read_tree(directory):
    return {str(p.relative_to(directory)): p.is_file() and p.read_bytes() for p in directory.rglob("*")}


def list_names(directory):
    return {path.name for path in directory.iterdir()}
