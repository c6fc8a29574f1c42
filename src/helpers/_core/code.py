"""A checksum of a user's function: its code, and the variables and functions that it reads.

It errs towards finding a change, so use it only where a false alarm costs time, and nothing more.
"""

import dis
import hashlib
import importlib.util
import inspect
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .files import digest

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
)
_DEEPEST = 4  # objects within a library's objects: beyond them lie loggers, caches and the like


def code_digest(function: Any) -> str:
    """Return a checksum that changes when the function, or anything that it reads, is edited.

    >>> def power(k):
    ...     return lambda p: p**k
    >>> code_digest(power(2)) == code_digest(power(2)) != code_digest(power(3))
    True
    """
    words = " ".join(_describe(function, {}, 0))
    return hashlib.sha256(words.encode(errors="replace")).hexdigest()[:16]


def _is_users(thing: Any) -> bool:
    """Say whether a module, a class or a function is the user's own, and not a library's."""
    if isinstance(thing, FunctionType):
        return not thing.__code__.co_filename.startswith((*_LIBRARIES, "<frozen"))
    module = inspect.getmodule(thing)
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return file is not None and not file.startswith(_LIBRARIES)


def _describe(value: Any, seen: dict[int, Any], depth: int) -> Iterator[str]:
    if value is None or isinstance(value, Number | str | bytes | Path | range | np.generic):
        yield repr(value)
    elif id(value) not in seen and depth <= _DEEPEST:
        seen[id(value)] = value  # which keeps it alive, so that nothing else gets its id
        yield type(value).__name__
        is_library_object = hasattr(value, "__dict__") and not callable(value)
        is_library_object = is_library_object and not _is_users(type(value))
        for part in _parts(value):
            yield from _describe(part, seen, depth + is_library_object)


def _parts(value: Any) -> list[Any]:
    """List what a value is made of."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, FunctionType):
        return _parts_of_function(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, type):
        own = {name: part for name, part in vars(value).items() if _is_written(name, part)}
        return [value.__name__, *([own, value.__bases__] if _is_users(value) else [])]
    if hasattr(value, "__wrapped__"):  # by jax.jit, say
        return [value.__wrapped__]
    if hasattr(value, "__array__"):
        with suppress(TypeError, ValueError, RuntimeError):
            array = np.asarray(value)
            return [array.shape, array.tolist() if array.dtype.kind in "OMm" else digest(array)]
    attributes = ["__name__", "__dict__", *getattr(value, "__slots__", ())]
    return [type(value), *(getattr(value, name, None) for name in attributes)]


def _is_written(name: str, part: Any) -> bool:
    """Leave out what Python adds to a class by itself, such as its line number."""
    return callable(part) or not name.startswith(("__", "_abc"))


def _with_inner(code: CodeType) -> list[CodeType]:
    """List a function's code, and that of the functions and comprehensions inside it."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [code, *(part for each in inner for part in _with_inner(each))]


def _imported_by(codes: list[CodeType]) -> Iterator[ModuleType]:
    """Yield the user's own modules that the code imports when it runs."""
    steps = (step for code in codes for step in dis.get_instructions(code))
    package = ""
    for step in steps:
        if step.opname == "IMPORT_NAME":
            name = package = step.argval
        elif step.opname == "IMPORT_FROM":  # which may name a module too
            name = f"{package}.{step.argval}"
        else:
            continue
        with suppress(ImportError, ValueError):
            top = importlib.util.find_spec(name.partition(".")[0])
            origin = str(top.origin) if top else "built-in"
            if not origin.startswith((*_LIBRARIES, "built-in", "frozen")):
                module = importlib.import_module(name)
                if _is_users(module):
                    yield module


def _parts_of_function(f: FunctionType) -> list[Any]:
    enclosed = []
    for cell in f.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            enclosed.append(cell.cell_contents)
    if not _is_users(f):
        return [f.__qualname__, enclosed]
    codes = _with_inner(f.__code__)
    names = sorted({name for code in codes for name in code.co_names})
    read = [f.__globals__[name] for name in names if name in f.__globals__]
    read += [*enclosed, *_imported_by(codes)]
    opened = set()
    for value in read:  # which grows, so that package.module.function is reached
        if isinstance(value, ModuleType) and value not in opened and _is_users(value):
            opened.add(value)
            read += [vars(value)[name] for name in names if name in vars(value)]
    return [f.__code__, f.__defaults__, f.__kwdefaults__, read]
