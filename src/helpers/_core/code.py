"""A checksum of a user's function: its code, and the variables and functions that it reads.

A pickle of the function would not do. It holds line numbers and file names, which change when a
notebook's cell is run again, and it holds only the name of a function from the user's own module.

The checksum errs towards finding a change, so use it only where a false alarm costs nothing but
time.
"""

import dis
import hashlib
import importlib.util
import inspect
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# Code from these places is a library's, and is known by its name alone.
_LIBRARIES = (
    *map(sysconfig.get_path, ["stdlib", "purelib", "platlib"]),
    str(Path(__file__).parents[1]),
    "<frozen",
    "frozen",
    "built-in",
)


def code_digest(function: Any) -> str:
    """Return a checksum that changes when the function, or anything that it reads, is edited.

    >>> from helpers._core.code import code_digest
    >>> def power(k):
    ...     return lambda p: p**k
    >>> code_digest(power(2)) == code_digest(power(2)) != code_digest(power(3))
    True
    """
    checksum = hashlib.sha256()
    seen = {}
    waiting = [function]
    while waiting:
        value = waiting.pop()
        if isinstance(value, bytes):
            checksum.update(value)
        elif isinstance(value, Number | str | None):
            checksum.update(f"{value!a} ".encode())
        elif id(value) not in seen:
            seen[id(value)] = value  # This keeps it alive, so that nothing else gets its id.
            waiting += [*_parts(value), type(value).__name__]
    return checksum.hexdigest()[:16]


def _parts(value: Any) -> Any:
    """Return the values that a value is made of."""
    match value:
        case Mapping():
            return value.items()
        case list() | tuple() | deque():
            return value
        case set() | frozenset():
            return sorted(map(repr, value))  # A set's own order differs between processes.
        case CodeType():
            return value.co_code, value.co_names, value.co_consts
        case FunctionType():
            return _parts_of_function(value)
        case property():
            return [value.fget]
        case type() if _is_users(inspect.getmodule(value)):
            # Python adds names such as __firstlineno__ to a class by itself.
            written = [
                (name, part)
                for name, part in vars(value).items()
                if callable(part) or not name.startswith(("__", "_abc"))
            ]
            return value.__name__, value.__bases__, written
        case type() | ModuleType():
            return [value.__name__]
    with suppress(Exception):  # Pickle can't take everything apart.
        if hasattr(value, "__wrapped__"):  # by jax.jit, for example
            return [value.__wrapped__]
        if hasattr(value, "__dlpack__"):  # an array, from any library
            value = np.asarray(value)
        return [value.__reduce_ex__(4)]
    return [getattr(value, "__name__", None)]  # np.sin has a name, and an open file has none


def _parts_of_function(function: FunctionType) -> list[Any]:
    """Return the variables that a function encloses; and, if it is the user's, all else it uses."""
    variables = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable may have no value yet.
            variables.append(cell.cell_contents)
    if function.__code__.co_filename.startswith(_LIBRARIES):
        return [function.__qualname__, variables]

    steps = list(_instructions(function.__code__))
    names = [step.argval for step in steps if step.opcode in dis.hasname]
    variables += map(function.__globals__.get, names)
    for step in steps:
        if step.opname == "IMPORT_NAME":
            variables.append(_import_if_users(step.argval, names))
    opened = set()
    for value in variables:  # The list grows, so that package.module.function is reached.
        if isinstance(value, ModuleType) and value not in opened and _is_users(value):
            opened.add(value)
            variables += map(vars(value).get, names)
    return [function.__code__, function.__defaults__, function.__kwdefaults__, variables]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield a function's instructions, and those of the functions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _import_if_users(module: str, names: list[str]) -> ModuleType | None:
    """Return a module of the user's own, as `from module import names` would leave it."""
    with suppress(ImportError, ValueError):
        package = importlib.util.find_spec(module.partition(".")[0])
        if package and not str(package.origin).startswith(_LIBRARIES):
            return __import__(module, fromlist=names)
    return None


def _is_users(module: ModuleType | None) -> bool:
    """Say whether a module is the user's own. A notebook and a script have no `__spec__`."""
    spec = getattr(module, "__spec__", None)
    return spec is None or not str(spec.origin).startswith(_LIBRARIES)
