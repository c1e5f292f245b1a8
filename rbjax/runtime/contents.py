"""A hash of a user's object with all the code and data that it can reach, for code that cannot be traced.

Python's pickler does the walking. What it writes is only hashed, and never read back.
"""

import functools
import hashlib
import pickle
import sys
import types
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any


def digest_of(thing: object) -> str | None:
    """None if it holds something whose contents cannot be told, such as an open file."""
    digest = hashlib.sha256()
    try:
        _Describer(types.SimpleNamespace(write=digest.update)).dump(thing)
    except Exception:  # Users' objects can raise anything when they are asked for their state.
        return None
    return digest.hexdigest()


def is_users(module: ModuleType) -> bool:
    """Whether it is neither rbjax, nor part of Python, nor an installed library."""
    package, file = module.__name__.partition(".")[0], getattr(module, "__file__", None) or ""
    return package != "rbjax" and package not in sys.stdlib_module_names and "-packages" not in file


class _Describer(pickle.Pickler):
    """Writes what code holds, where a pickle would have only its name."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=4)
        self._seen: dict[int, tuple[int, object]] = {}

    def persistent_id(self, part: Any) -> Any:
        if not isinstance(part, FunctionType | type | ModuleType):
            return _plain_form(part)
        if id(part) in self._seen:
            return self._seen[id(part)][0]
        self._seen[id(part)] = len(self._seen), part
        if isinstance(part, ModuleType):
            return _module(part)
        return _class(part) if isinstance(part, type) else _function(part)


def _plain_form(part: Any) -> Any:
    """For what a pickle cannot hold, or would hold in an order that varies. None for anything else."""
    match part:
        case CodeType():
            return part.co_code, part.co_consts, part.co_names, part.co_varnames, part.co_exceptiontable
        case set() | frozenset():
            return sorted(part, key=repr)
        case types.MappingProxyType():
            return dict(part)
        case property():
            return part.fget, part.fset
        case functools.cached_property():
            return (part.func,)
    is_wrapper = isinstance(part, staticmethod | classmethod) or "__wrapped__" in getattr(part, "__dict__", ())
    return (type(part), part.__wrapped__) if is_wrapper else None


def _module(module: ModuleType) -> tuple[Any, ...]:
    file = Path(getattr(module, "__file__", None) or "")
    source = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    package = sys.modules.get(module.__name__.partition(".")[0])
    return module.__name__, source, str(getattr(package, "__version__", ""))


def _class(kind: type) -> tuple[Any, ...]:
    module = sys.modules.get(kind.__module__)
    if module and not is_users(module):
        return kind.__qualname__, module
    # Python keeps its own records of a class under names that begin with two underscores, or with _abc_.
    own = {name: value for name, value in vars(kind).items() if callable(value) or not name.startswith(("__", "_abc_"))}
    return kind.__qualname__, module, kind.__bases__, own


def _function(function: FunctionType) -> tuple[Any, ...]:
    code, module = function.__code__, sys.modules.get(function.__globals__.get("__name__", ""))
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    if module and not is_users(module):
        return code.co_qualname, module, enclosed
    defaults = function.__defaults__, function.__kwdefaults__
    return code, module, enclosed, defaults, vars(function), _named(_names_in(code), function.__globals__)


def _names_in(code: CodeType) -> set[str]:
    inner = [_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*inner)


def _named(names: set[str], namespace: dict[str, Any]) -> list[tuple[str, Any]]:
    """What the names may stand for: in the namespace, as imports, or in any of the user's modules among those."""
    found, namespaces = [], [namespace, sys.modules]
    for each in namespaces:
        for name in sorted(names & each.keys()):
            value = each[name]
            is_users_module = isinstance(value, ModuleType) and is_users(value)
            if each is not sys.modules or is_users_module:
                found.append((name, value))
            if is_users_module and not any(vars(value) is known for known in namespaces):
                namespaces.append(vars(value))
    return found
