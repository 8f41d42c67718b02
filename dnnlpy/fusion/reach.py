"""What a fused body can get hold of, and whether it can write to it. Any doubt counts as yes."""

import builtins
import dis
import gc
import mmap
import types
from collections import deque, namedtuple
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._plan.buffers import Borrowed
from ..algorithms import Link
from ..arrays import Array
from ..functions.matmul import Packed
from ..post import PostOp
from ..quantized import Quantized

_LEAVES = {
    *(type(None), type(...), bool, int, float, complex, str, bytes, range, Link, Packed),
    type(vars(namedtuple("Pair", "field"))["field"]),
}
_CONTAINERS = (tuple, list, dict, set, frozenset, deque)
_WRAPPERS = {
    *(slice, property, staticmethod, classmethod, PostOp, Quantized),
    *(types.CellType, types.MethodType, types.SimpleNamespace),
}
# These find objects by other means than a name in the code.
_REFLECTIVE = {"eval", "exec", "globals", "vars", "getattr", "setattr", "type", "breakpoint"}
_BOOKKEEPING = {
    *("__new__", "__init__", "__post_init__", "__repr__", "__eq__", "__hash__"),
    *("__setattr__", "__delattr__", "__replace__", "__getnewargs__"),
}
_WRITING_OPCODES = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "INPLACE_", "CALL_FUNCTION_EX")
# Most methods take an `out`, by position too.
_WRITING_METHODS = {
    name for name, member in (vars(np.ndarray) | vars(np.ufunc)).items() if callable(member)
} - {"reshape", "transpose", "swapaxes", "squeeze", "ravel", "flatten", "astype", "copy", "item"}
_LAZY_SUBMODULES = set(np.__all__) - vars(np).keys()
_ARGUMENTS_BEFORE_OUT = 5  # of dnnlpy's matmul; its other functions take `out` by keyword alone


class Reach(NamedTuple):
    writes: bool  # whether the body may write to an array that it holds
    arrays: list[Array]  # what it can hold from the start, other than through a lazy value

    def includes(self, array: Array) -> bool:
        return any(np.may_share_memory(array, _outermost(held)) for held in self.arrays)


def _outermost(array: Array) -> Array:
    return _outermost(array.base) if isinstance(array.base, np.ndarray) else array


def can_change(array: Array) -> bool:
    """A read-only flag proves nothing, as other views of the same memory may lack it."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        if owner.flags.writeable:
            return True
        owner = owner.base
    return not (type(owner) in (bytes, mmap.mmap) or (type(owner) is Borrowed and owner.frozen))


class _Code(NamedTuple):
    names: frozenset[str]
    is_opaque: bool
    writes: bool
    most_arguments: int  # in one call


@lru_cache(1024)
def _read(code: types.CodeType) -> _Code:
    instructions = list(dis.get_instructions(code))
    names = frozenset(code.co_names)
    attributes = {i.argval for i in instructions if i.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    is_opaque = any(name.startswith("__") for name in names) or any(
        i.opname == "IMPORT_NAME" or (i.opname == "LOAD_GLOBAL" and i.argval in _REFLECTIVE)
        for i in instructions
    )
    writes = bool(attributes & (_WRITING_METHODS | _LAZY_SUBMODULES)) or any(
        i.opname.startswith(_WRITING_OPCODES)
        or (i.opname == "BINARY_OP" and i.argrepr.endswith("="))
        for i in instructions
    )
    writes |= any(type(constant) is tuple and "out" in constant for constant in code.co_consts)
    calls = [i for i in instructions if i.opname.startswith("CALL") and "INTRINSIC" not in i.opname]
    nested = [_read(constant) for constant in code.co_consts if type(constant) is types.CodeType]
    return _Code(
        names.union(*(inner.names for inner in nested)),
        is_opaque or any(inner.is_opaque for inner in nested),
        writes or any(inner.writes for inner in nested),
        max([0, *(call.arg or 0 for call in calls), *(inner.most_arguments for inner in nested)]),
    )


def _package(name: Any) -> str:
    return name.partition(".")[0] if type(name) is str else ""


class _Survey:
    """Follows closures, containers, and the globals and attributes that some code names."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.todo = list(roots)
        self.names: set[str] = set()
        self.namespaces: list[Mapping[str, Any]] = []
        self.arrays: list[Array] = []
        self.writes = False
        self.most_arguments = 0
        self.arguments_before_out = _ARGUMENTS_BEFORE_OUT

    def visit(self, value: Any) -> bool:
        """Queue what the value leads to. False if there is no telling."""
        kind = type(value)
        if kind is np.ndarray or kind is np.memmap:
            self.arrays.append(value)
            return not value.dtype.hasobject
        if kind in _WRAPPERS or kind in _CONTAINERS:
            self.todo += [part for part in gc.get_referents(value) if part is not kind]
        elif kind is types.FunctionType:
            return self._function(value)
        elif kind is types.ModuleType:
            self._namespace(vars(value))
            return "__getattr__" not in vars(value) or _package(value.__name__) == "numpy"
        elif kind is np.ufunc:
            self.arguments_before_out = min(self.arguments_before_out, value.nin)
        elif issubclass(kind, type):
            is_builtin = vars(builtins).get(value.__name__) is value and value is not type
            return is_builtin or _package(value.__module__) in ("numpy", "ml_dtypes")
        elif kind is types.BuiltinFunctionType:
            package = _package(value.__module__)
            self.writes |= package == "numpy"
            return package in ("builtins", "math", "numpy") and value.__name__ not in _REFLECTIVE
        elif kind is type(np.where):
            self.writes = True
        elif not issubclass(kind, np.number | np.bool_ | np.dtype):
            return self._instance(value, kind)
        return True

    def _function(self, function: Any) -> bool:
        package = _package(function.__globals__.get("__name__"))
        if package in ("dnnlpy", "numpy"):
            self.writes |= package == "numpy"
            self.todo.append(vars(function).get("__wrapped__"))
            return True
        code = _read(function.__code__)
        self.writes |= code.writes
        self.most_arguments = max(self.most_arguments, code.most_arguments)
        self.todo += (function.__closure__, function.__defaults__, function.__kwdefaults__)
        self._look_up(code.names, function.__globals__)
        if new := code.names - self.names:
            self.names |= new
            for namespace in self.namespaces:
                self._look_up(new, namespace)
        self._namespace(vars(function))
        return not code.is_opaque

    def _instance(self, value: Any, kind: type) -> bool:
        """Of a class written in Python, whose special methods need no name in the code."""
        for base in kind.__mro__[:-1]:
            if base in _CONTAINERS:
                self.todo += [part for part in gc.get_referents(value) if part is not kind]
                continue
            members = vars(base)
            if _package(members.get("__module__")) in ("", "dnnlpy", "numpy"):  # "" if it is in C
                return False
            self._namespace(members)
            self.todo += [
                member
                for name, member in members.items()
                if name.startswith("__") and name not in _BOOKKEEPING and callable(member)
            ]
        if kind.__dictoffset__:
            self._namespace(object.__getattribute__(value, "__dict__"))
        return kind is not object

    def _namespace(self, namespace: Mapping[str, Any]) -> None:
        if namespace:
            self.namespaces.append(namespace)
            self._look_up(self.names, namespace)

    def _look_up(self, names: Iterable[str], namespace: Mapping[str, Any]) -> None:
        self.todo += [namespace[name] for name in names if name in namespace]


def reach_of(roots: Iterable[Any], most_objects: int) -> Reach | None:
    """For a body that starts from `roots`. None if unknown, or not known within `most_objects`."""
    survey = _Survey(roots)
    seen: set[int] = set()
    while survey.todo:
        value = survey.todo.pop()
        if type(value) not in _LEAVES and id(value) not in seen:
            seen.add(id(value))
            most_objects -= 1 + (len(value) // 8 if type(value) in _CONTAINERS else 0)
            if most_objects < 0 or not survey.visit(value):
                return None
    by_position = survey.most_arguments > survey.arguments_before_out
    return Reach(survey.writes or by_position, survey.arrays)
