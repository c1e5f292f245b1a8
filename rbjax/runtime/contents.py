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

from rbjax.policies.interface import Policy

_INSTALLED = {"site-packages", "dist-packages"}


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
    package, folders = _package_of(module.__name__), Path(getattr(module, "__file__", None) or "").parts
    return package != "rbjax" and package not in sys.stdlib_module_names and _INSTALLED.isdisjoint(folders)


def _package_of(module_name: str) -> str:
    return module_name.partition(".")[0]


class _Describer(pickle.Pickler):
    """Writes what the user's code holds, where a pickle would have only its name. A library is known by its version."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=4)
        self._seen: dict[int, tuple[int, object]] = {}
        # A package that holds a policy is the user's, even if it is installed.
        self._with_policies: set[str] = set()

    def persistent_id(self, part: Any) -> Any:
        if not isinstance(part, FunctionType | type | ModuleType):
            return _plain_form(part) or self._unwrapped(part)
        if id(part) in self._seen:
            return self._seen[id(part)][0]
        self._seen[id(part)] = len(self._seen), part
        if isinstance(part, ModuleType):
            return _module(part)
        return self._class(part) if isinstance(part, type) else self._function(part)

    def _is_library(self, module: ModuleType | None) -> bool:
        return module is not None and not is_users(module) and _package_of(module.__name__) not in self._with_policies

    def _unwrapped(self, part: Any) -> tuple[type, Any] | None:
        """For a library's decorator, such as `jit`, whose own state is only a cache."""
        wraps = isinstance(part, staticmethod | classmethod) or "__wrapped__" in getattr(part, "__dict__", ())
        if wraps and self._is_library(sys.modules.get(type(part).__module__)):
            return type(part), part.__wrapped__
        return None

    def _class(self, kind: type) -> tuple[Any, ...]:
        if Policy in kind.__mro__:
            self._with_policies |= {_package_of(kind.__module__)} - {"rbjax"}
        if self._is_library(module := sys.modules.get(kind.__module__)):
            return kind.__qualname__, module
        # Python keeps its own records of a class under names that begin with two underscores, or with _abc_.
        own = {key: each for key, each in vars(kind).items() if callable(each) or not key.startswith(("__", "_abc_"))}
        return kind.__qualname__, module, kind.__bases__, own

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        code, module = function.__code__, sys.modules.get(function.__globals__.get("__name__", ""))
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        if self._is_library(module):
            return code.co_qualname, module, enclosed
        defaults = function.__defaults__, function.__kwdefaults__
        return code, module, enclosed, defaults, vars(function), self._named(_names_in(code), function.__globals__)

    def _named(self, names: set[str], namespace: dict[str, Any]) -> list[tuple[str, Any]]:
        """What the names may stand for: in the namespace, as imports, or in any of the user's modules among those."""
        found, namespaces = [], [namespace, sys.modules]
        for each in namespaces:
            for name in sorted(names & each.keys()):
                value = each[name]
                is_users_module = isinstance(value, ModuleType) and not self._is_library(value)
                if each is not sys.modules or is_users_module:
                    found.append((name, value))
                if is_users_module and not any(vars(value) is known for known in namespaces):
                    namespaces.append(vars(value))
        return found


def _plain_form(part: Any) -> tuple[Any, ...] | None:
    """For what a pickle cannot hold, or would hold in an order that varies. None for anything else."""
    match part:
        case CodeType():
            return part.co_code, part.co_consts, part.co_names, part.co_varnames, part.co_exceptiontable
        case set() | frozenset():
            return type(part), sorted(part, key=repr)
        case types.MappingProxyType():
            return (dict(part),)
        case property():
            return part.fget, part.fset
        case functools.cached_property():
            return (part.func,)
    return None


def _module(module: ModuleType) -> tuple[Any, ...]:
    file = Path(getattr(module, "__file__", None) or "")
    source = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    return module.__name__, source, str(getattr(sys.modules.get(_package_of(module.__name__)), "__version__", ""))


def _names_in(code: CodeType) -> set[str]:
    """With its strings, which `getattr` may take for names."""
    inner = [_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union((constant for constant in code.co_consts if isinstance(constant, str)), *inner)
