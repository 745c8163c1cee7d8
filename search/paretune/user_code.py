"""The user's Python code. Files travel to the workers as source text, and plain functions as pickles."""

import ast
import hashlib
import inspect
import symtable
import sys
import sysconfig
import textwrap
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Self

from paretune.errors import InputError, suggest_spelling


def get_file_name(reference: str) -> str:
    """`losses.py` for `code/losses.py:pinball`."""
    return Path(reference.rpartition(":")[0]).name


@dataclass(frozen=True)
class UserCode:
    sources: dict[str, bytes]  # by file name
    paths: dict[str, Path] = field(default_factory=dict)  # where each file was read from
    pickles: dict[str, bytes] = field(default_factory=dict)  # by file name, for plain functions; never stored

    @classmethod
    def read(
        cls, references: list[str], directory: Path, functions: dict[str, Callable[..., Any]] | None = None
    ) -> Self:
        """Reads and compiles the files, but runs none. `functions` holds the plain ones by reference."""
        code = cls({})
        for reference in references:
            file, _, name = reference.rpartition(":")
            if functions and reference in functions:
                source = _reconstruct_source(functions[reference], name).encode()
                code.pickles[file] = _pickle_function(functions[reference])
            else:
                source = _read_source(directory / file, reference)
                code.paths[Path(file).name] = (directory / file).absolute()
            if code.sources.setdefault(Path(file).name, source) != source:
                raise InputError(f"Two different files are both named {Path(file).name}. Rename one.")
        return code

    def load_module(self, reference: str) -> ModuleType:
        file = get_file_name(reference)
        name = f"own_{hashlib.sha256(self.sources[file]).hexdigest()[:12]}"  # stored .keras files name it
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(self.paths.get(file, file))
            try:
                exec(compile(self.sources[file], module.__file__, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def load_function(self, reference: str) -> Any:
        if pickled := self.pickles.get(get_file_name(reference)):
            import cloudpickle

            return cloudpickle.loads(pickled)
        return getattr(self.load_module(reference), reference.rpartition(":")[2])


def make_reference(function: Callable[..., Any], key: str, functions: dict[str, Callable[..., Any]]) -> str:
    """Registers a plain function in `functions`, under a reference such as `build.py:build`."""
    name = getattr(function, "__name__", "")
    name = name if name.isidentifier() else f"custom_{key}"
    reference = f"{name}.py:{name}"
    while functions.setdefault(reference, function) is not function:
        reference = f"_{reference}"
    return reference


def _read_source(path: Path, reference: str) -> bytes:
    file, _, name = reference.rpartition(":")
    try:
        source = path.read_bytes()
        names = compile(source, file, "exec").co_names
    except (OSError, SyntaxError) as error:
        raise InputError(f"Cannot load {reference}: {error}") from None
    if name not in names:
        raise InputError(f"{file} defines no {name!r}.{suggest_spelling(name, names)}")
    return source


def _is_installed(value: Any) -> bool:
    """Whether `value` comes from a library, which every worker can import."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    file = getattr(module, "__file__", None) or ""
    return "-packages" in file or file.startswith(sysconfig.get_path("stdlib"))


def _pickle_function(function: Callable[..., Any]) -> bytes:
    import cloudpickle

    module = None if _is_installed(function) else inspect.getmodule(function)
    if module:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(function)
    except Exception as error:  # whatever the `__reduce__` of an object that it refers to raises
        raise InputError(f"{function!r} cannot be sent to the workers: {error}") from None
    finally:
        if module:
            cloudpickle.unregister_pickle_by_value(module)


def _reconstruct_source(function: Callable[..., Any], name: str) -> str:
    """A module with the function and what it refers to, for a resume to compare and for later exports.

    Values that are not literals, such as arrays, are named in a comment only.
    """
    statements: dict[str, str] = {}

    def define(name: str, value: Any, outer_namespace: dict[str, Any]) -> None:
        if name in statements:
            return
        statements[name] = ""
        value = (
            value.item() if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0 else value
        )
        if isinstance(value, partial):
            parts = {
                f"{name}_function": value.func,
                f"{name}_args": value.args,
                f"{name}_keywords": value.keywords,
            }
            for part_name, part in parts.items():
                define(part_name, part, outer_namespace)
            arguments = f"{name}_function, *{name}_args or (), **{name}_keywords or {{}}"
            statement = f"import functools\n{name} = functools.partial({arguments})"
        elif isinstance(value, ModuleType):
            statement = f"import {value.__name__} as {name}"
        elif (inspect.isfunction(value) or inspect.isclass(value)) and _is_installed(value):
            statement = f"from {value.__module__} import {value.__name__} as {name}"
        elif source := _get_source(value):
            scope = _get_first_function(value)
            namespace = outer_namespace | scope.__globals__ | dict(inspect.getclosurevars(scope).nonlocals)
            if inspect.isfunction(value):
                source, defaults = _name_defaults(source, scope)
                namespace |= defaults
            for dependency in sorted(_get_used_names(source) & namespace.keys()):
                define(dependency, namespace[dependency], namespace)
            statement = source + ("" if value.__name__ == name else f"{name} = {value.__name__}\n")
        else:
            digest = hashlib.sha256(repr(_describe_value(value)).encode()).hexdigest()[:16]
            statement = f"{name} = None  # a {type(value).__name__} that has no source text: {digest}"
            with suppress(ValueError, SyntaxError):
                statement = f"{name} = {ast.literal_eval(repr(value))!r}"
        del statements[name]  # so that it follows its dependencies
        statements[name] = statement

    define(name, function, {})
    return "\n".join(statements.values())


def _name_defaults(source: str, function: Any) -> tuple[str, dict[str, Any]]:
    """Replaces computed defaults, such as `q=q`, by names for their values: their scope no longer exists."""
    tree = ast.parse(source)
    values: dict[str, Any] = {}
    arguments = next(node for node in ast.walk(tree) if isinstance(node, ast.arguments))
    keyword_values = [(function.__kwdefaults__ or {}).get(node.arg) for node in arguments.kwonlyargs]
    nodes: list[Any]
    for nodes, defaults in (
        (arguments.defaults, function.__defaults__),
        (arguments.kw_defaults, keyword_values),
    ):
        for index, node in enumerate(nodes):
            if node and not isinstance(node, ast.Constant):
                name = f"{function.__name__}_default_{len(values)}"
                nodes[index], values[name] = ast.Name(name), defaults[index]
    return ast.unparse(tree) + "\n" if values else source, values


def _describe_value(value: Any, depth: int = 8) -> Any:
    """What a resume compares for a value that has no source text. It holds no address and no file name."""
    if depth == 0 or isinstance(value, ModuleType) or (inspect.isfunction(value) and _is_installed(value)):
        return getattr(value, "__name__", None)
    if isinstance(value, str | bytes | int | float | None):
        return value
    parts: Iterable[Any] = ()
    if inspect.isfunction(value):
        closure = inspect.getclosurevars(value)
        parts = value.__code__, value.__defaults__, value.__kwdefaults__, closure.nonlocals, closure.globals
    elif isinstance(value, CodeType):
        parts = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, partial):
        parts = value.func, value.args, value.keywords
    elif isinstance(value, dict | list | tuple):
        parts = value.items() if isinstance(value, dict) else value
    elif type(value).__module__ == "numpy" and hasattr(value, "dtype") and not value.dtype.hasobject:
        parts = [hashlib.sha256(value.tobytes()).digest()]
    return [type(value).__name__, *(_describe_value(part, depth - 1) for part in parts)]


def _get_first_function(value: Any) -> Any:
    """The function itself, or a class's first method. None for any other value."""
    attributes = vars(value).values() if inspect.isclass(value) else [value]
    return next(
        (inspect.unwrap(attribute) for attribute in attributes if inspect.isfunction(attribute)), None
    )


def _get_source(value: Any) -> str:
    """`inspect.getsource` cannot find a class that a notebook defines, but its methods name the cell."""
    function = _get_first_function(value)
    if function is None or not value.__name__.isidentifier():
        return ""
    first_line = getattr(value, "__firstlineno__", function.__code__.co_firstlineno)
    try:
        lines = inspect.findsource(function)[0][first_line - 1 :]
    except OSError:
        return ""
    return textwrap.dedent("".join(inspect.getblock(lines)))


def _get_used_names(source: str) -> set[str]:
    """The names that the source reads from outside itself."""
    names, tables = set(), [symtable.symtable(source, "source", "exec")]
    for table in tables:
        names |= {
            symbol.get_name()
            for symbol in table.get_symbols()
            if symbol.is_global() and symbol.is_referenced()
        }
        tables += table.get_children()
    return names
