"""What a fused body can get hold of, and whether it can write to it. Any doubt counts as yes."""

import builtins
import gc
import mmap
import types
from collections import OrderedDict, deque, namedtuple
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Generic, NamedTuple

import ml_dtypes
import numpy as np

from .._core.algorithms import Link
from .._core.arrays import Array
from .._core.quantized import Quantized
from .._ops.matmul import Packed
from .._plan.buffers import Borrowed
from ..post import PostOp
from .bytecode import Global, summary_of

_SCALARS = {*np.sctypeDict.values(), ml_dtypes.bfloat16} - {np.void, np.object_}
_LEAVES = {
    *(type(None), type(...), bool, int, float, complex, str, bytes, range, Link, Packed),
    *(type(vars(namedtuple("Pair", "field"))["field"]), types.MemberDescriptorType),
    *_SCALARS,
}
_CONTAINERS = (tuple, list, dict, set, frozenset, deque, OrderedDict)
_WRAPPERS = {
    *(slice, property, staticmethod, partial, PostOp, Quantized),
    *(types.CellType, types.MethodType, types.SimpleNamespace),
}
# What these return leads nowhere that their arguments do not.
_HARMLESS = {
    id(value)
    for value in (
        *(abs, all, any, bool, dict, divmod, enumerate, filter, float, int, isinstance, iter, len),
        *(list, map, max, min, next, pow, print, range, reversed, round, set, slice, sorted, str),
        *(sum, super, tuple, zip, np.dtype, np.errstate, np.finfo, np.iinfo, *_SCALARS),
        *(e for e in vars(builtins).values() if type(e) is type and issubclass(e, Exception)),
    )
}
# NumPy's other functions and methods may take an `out`, by position too.
_READERS = {
    *("reshape", "transpose", "swapaxes", "squeeze", "ravel", "flatten", "astype", "copy", "item"),
    *("zeros", "ones", "full", "arange", "eye", "triu", "tril", "asarray", "array", "where"),
}
_WRITERS = {
    name for name, member in (vars(np.ndarray) | vars(np.ufunc)).items() if callable(member)
} - _READERS
_ARGUMENTS_BEFORE_OUT = 5  # of dnnlpy's matmul; its other functions take `out` by keyword alone
_PLAIN_DICTS = (type(None), types.GetSetDescriptorType)
# Special members that using an instance does not run, or that classes get generated.
_BOOKKEEPING = {
    *("__new__", "__init__", "__post_init__", "__repr__", "__eq__", "__hash__", "__dict__"),
    *("__setattr__", "__delattr__", "__replace__", "__getnewargs__", "__getstate__"),
    *("__setstate__", "__weakref__", "__class_getitem__", "__init_subclass__"),
}


class Reach(NamedTuple):
    writes: bool  # whether the body may write to an array that it holds
    arrays: list[Array] | None  # what it can hold other than through a lazy value; None is all

    def includes(self, array: Array) -> bool:
        if self.arrays is None or type(_outermost(array).base) is mmap.mmap:
            return True  # a file can be mapped again
        return any(np.may_share_memory(array, _outermost(held)) for held in self.arrays)


ANYTHING = Reach(writes=True, arrays=None)


def _outermost(array: Array) -> Array:
    return _outermost(array.base) if isinstance(array.base, np.ndarray) else array


def can_change(array: Array) -> bool:
    """A read-only flag proves nothing, as other views of the same memory may lack it."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        if owner.flags.writeable:
            return True
        owner = owner.base
    return not (type(owner) is bytes or (type(owner) is Borrowed and owner.frozen))


def reach_of(roots: Iterable[Any], most_objects: int) -> Reach | None:
    """For a body that starts from `roots`. None if that takes more than `most_objects`."""
    survey = _Survey(roots)
    seen: set[int] = set()
    while survey.unvisited:
        value = survey.unvisited.pop()
        kind = type(value)
        if type(kind).__hash__ is None:
            return ANYTHING
        if kind not in _LEAVES and id(value) not in seen and id(value) not in _HARMLESS:
            seen.add(id(value))
            most_objects -= 1 + (len(value) // 8 if kind in _CONTAINERS else 0)
            if most_objects < 0:
                return None
            if not survey.visit(value):
                return ANYTHING
    by_position = survey.most_arguments > survey.arguments_before_out
    return Reach(survey.writes or by_position, survey.arrays)


def _package(name: Any) -> str:
    return name.partition(".")[0] if type(name) is str else ""


def _is_numpys(ufunc: np.ufunc) -> bool:
    return vars(np).get(ufunc.__name__) is ufunc


class _Survey:
    """Follows closures, containers, and the globals and attributes that some code names.

    Its methods queue what a value leads to, and return False if there is no telling.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self.unvisited = list(roots)
        self.attributes: set[str] = set()
        self.namespaces: list[Mapping[str, Any]] = []
        self.arrays: list[Array] = []
        self.writes = False
        self.most_arguments = 0
        self.arguments_before_out = _ARGUMENTS_BEFORE_OUT

    def visit(self, value: Any) -> bool:
        kind = type(value)
        if kind is np.ndarray or kind is np.memmap:
            self.arrays.append(value)
            return not value.dtype.hasobject
        if kind in _WRAPPERS or kind in _CONTAINERS:
            self.writes |= kind is partial
            self._referents(value)
            return True
        if kind is types.ModuleType:
            self._namespace(vars(value))
            return "__getattr__" not in vars(value)
        if kind is np.ufunc:
            self.arguments_before_out = min(self.arguments_before_out, value.nin)
            return _is_numpys(value)
        if kind in (types.FunctionType, types.BuiltinFunctionType, type(np.where)):
            return self._function(value)
        return issubclass(kind, np.dtype) or self._instance(value, kind)

    def _function(self, function: Any) -> bool:
        is_python = type(function) is types.FunctionType
        home = function.__globals__.get("__name__") if is_python else function.__module__
        if _package(home) in ("dnnlpy", "numpy", "math"):
            self.writes |= _package(home) == "numpy" and function.__name__ not in _READERS
            if _package(home) == "dnnlpy":
                self.unvisited.append(vars(function).get("__wrapped__"))
            return True
        if not is_python:
            return False
        code = summary_of(function.__code__)
        self.writes |= code.writes
        self.most_arguments = max(self.most_arguments, code.most_arguments)
        # The cell named __class__ is only there for super().
        cells = zip(function.__code__.co_freevars, function.__closure__ or ())
        self.unvisited += [cell for name, cell in cells if name != "__class__"]
        self.unvisited += (function.__defaults__, function.__kwdefaults__)
        self._namespace(vars(function))
        return (
            not code.imports
            and self._attributes(code.attributes)
            and all(self._global(use, function.__globals__) for use in code.globals)
        )

    def _global(self, use: Global, namespace: Mapping[str, Any]) -> bool:
        value = namespace.get(use.name, vars(builtins).get(use.name))
        if use.attribute is None or type(value) is not types.ModuleType:
            self.unvisited.append(value)
            return use.attribute is None or self._attributes({use.attribute})
        member = vars(value).get(use.attribute)
        if not (type(member) is np.ufunc and _is_numpys(member) and use.arguments == member.nin):
            self.unvisited.append(member)
        return use.attribute in vars(value)

    def _attributes(self, names: Iterable[str]) -> bool:
        new = {*names} - self.attributes
        self.attributes |= new
        self.writes |= not new.isdisjoint(_WRITERS)
        for namespace in self.namespaces if new else ():
            self._look_up(new, namespace)
        return not any(name.startswith("__") for name in new - {"__setattr__"})

    def _instance(self, value: Any, kind: type) -> bool:
        """Of a class written in Python, whose special methods need no name in the code."""
        for base in kind.__mro__[:-1]:
            members = vars(base)
            if base in _CONTAINERS or members.get("__slots__"):
                self._referents(value)
            if base in _CONTAINERS or base is Generic:
                continue
            is_foreign = _package(members.get("__module__")) in ("", "dnnlpy", "numpy")  # "" is C
            if is_foreign or type(members.get("__dict__")) not in _PLAIN_DICTS:
                return False
            self._namespace(members)
            self.unvisited += [
                member
                for name, member in members.items()
                if name.startswith("__") and name not in _BOOKKEEPING
                if callable(member) or hasattr(type(member), "__get__")
            ]
        if kind.__dictoffset__:
            self._namespace(object.__getattribute__(value, "__dict__"))
        return kind is not object

    def _referents(self, value: Any) -> None:
        self.unvisited += [part for part in gc.get_referents(value) if part is not type(value)]

    def _namespace(self, namespace: Mapping[str, Any]) -> None:
        if namespace:
            self.namespaces.append(namespace)
            self._look_up(self.attributes, namespace)

    def _look_up(self, names: Iterable[str], namespace: Mapping[str, Any]) -> None:
        self.unvisited += [namespace[name] for name in names if name in namespace]
