"""Conversion between a `Config` and its YAML file."""

import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from yaml.composer import Composer

from paretune.config.data import Dialect
from paretune.config.schema import TABLE_SECTIONS, Config, ResolvedConfig
from paretune.config.validation import format_validation_error
from paretune.errors import InputError

# A run's space.yaml lists up to 20,000 columns, each under `inputs`, `data.missing` and `data.units`.
MAX_FILE_BYTES = 32 << 20
MAX_VALUES = 1_000_000


class _TextLoader(Composer, yaml.CBaseLoader):
    """Leaves scalars as text for the schema to type, so that `007` and `no` can stay strings."""

    def __init__(self, stream: Any) -> None:
        yaml.CBaseLoader.__init__(self, stream)
        Composer.__init__(self)
        self.name = stream.name
        self._value_count = 0
        self._sizes: dict[yaml.Node | None, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Counts what each alias stands for, since a few nested ones can stand for billions of values."""
        previous_count, is_alias = self._value_count, self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias:
            self._value_count += self._sizes.get(node, MAX_VALUES)  # unknown for one inside its own anchor
        else:
            self._value_count += 1 + (len(node.value) // 100 if isinstance(node, yaml.ScalarNode) else 0)
            self._sizes[node] = self._value_count - previous_count
        if self._value_count > MAX_VALUES:
            raise InputError(
                f"{self.name} holds more than {MAX_VALUES:,} values with its aliases written out, "
                "which is the limit for a space file."
            )
        return node

    def construct_scalar(self, node: Any) -> Any:
        if not node.style and re.match(r"\xa0|\w+:\xa0", node.value):
            raise yaml.MarkedYAMLError(
                problem="replace the no-break space by a space", problem_mark=node.start_mark
            )
        is_null = not node.style and node.value in ("", "~", "null")
        return None if is_null else super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen_keys:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen_keys.add(key.value)
        mapping = super().construct_mapping(node, deep)
        if any(key.value == "<<" and not key.style for key, _ in node.value):  # YAML's merge key
            shared = mapping.pop("<<")
            for section in shared if isinstance(shared, list) else [shared]:
                if not isinstance(section, dict):
                    raise yaml.MarkedYAMLError(problem="<< needs a section", problem_mark=node.start_mark)
                mapping = section | mapping
        return mapping


class _Dumper(yaml.CSafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        """Only double quotes keep every kind of line break as it is, and on one line."""
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def read_document(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB, the limit for a space file.")
        with path.open("rb") as file:
            document = yaml.load(file, _TextLoader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict):
        raise InputError(
            f"{path} must hold at least the sections 'data' and 'heads', or 'train' and 'objectives'."
        )
    return document


def parse_config(document: dict[str, Any]) -> Config:
    return _validate(Config, document)


def parse_resolved_config(document: dict[str, Any]) -> ResolvedConfig:
    return _validate(ResolvedConfig, document)


def parse_dialect(options: dict[str, Any]) -> Dialect:
    return _validate(Dialect, options)


def _validate[T: BaseModel](section_type: type[T], document: dict[str, Any]) -> T:
    try:
        return section_type.model_validate(document)
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None


def load_config(path: Path) -> Config:
    return parse_config(read_document(path))


def to_document(config: Config) -> dict[str, Any]:
    unused = set(TABLE_SECTIONS) if config.train else {"objectives"}
    return config.model_dump(mode="json", exclude_none=True, exclude=unused)


def to_yaml(document: Any) -> str:
    return _dump(document, default_flow_style=None, width=110)


def to_yaml_line(value: Any) -> str:
    return _dump([value], default_flow_style=True, width=10**6)[1:-2]


def _dump(document: Any, **layout: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, **layout)
