"""Finds the outside twin of a public name, and the arguments with which to call both.

A twin is the function of the same name in NumPy, torch.nn.functional or torch, in that order. It
gets the required arguments by position and the others by name, with floats in float64.

Each file in tests/outside/twins holds what that does not cover for one family, and may define:

- twins, as functions with dnnlpy's name and parameters. `post_<name>(x, ...)` is for a post-op that
  has no function. A twin must not call dnnlpy.
- `ARGUMENTS = {"parameter": [values], "function.parameter": [values]}`. Each value is tried alone,
  and then with the other parameters set too.
- `CALLS = {"function": [keyword dicts]}`, in place of that, where arguments depend on each other.
- `NOT_NUMERICAL = {names}`, for functions that compute nothing.

PyTorch and ONNX are imported on use, since the default run collects these tests without them.
"""

import functools
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import dnnlpy as dn

FOLDER = Path(__file__).parents[1] / "outside" / "twins"
HELP = "in a file of tests/outside/twins; see tests/support/outside.py"
TORCH_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
GIVEN_BY_THE_TEST = ("out", "post_ops", "raw", "impl")


def floats(*shape, seed=0):
    """float32 values of both signs. Half are multiples of 1/2, which gives ties and zeros."""
    rng = np.random.default_rng([seed, *shape])
    x = 3 * rng.standard_normal(shape)
    return np.where(rng.random(shape) < 0.5, np.rint(2 * x) / 2 + 0.0, x).astype(np.float32)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape, dtype)


X = floats(3, 5, 24)
OUT_BEFORE = floats(*X.shape, seed=9)  # what `out` holds when a post-op runs


def algorithms(make):
    """The names that `make(algorithm)` offers when it refuses one."""
    with pytest.raises(dn.InvalidArgumentsError, match="choose from") as refusal:
        make("?")
    return re.findall(r"\w+", str(refusal.value).split("choose from")[1])


def _each_array(convert, value):
    if isinstance(value, list):
        return [_each_array(convert, item) for item in value]
    return convert(value) if isinstance(value, np.ndarray) else value


def widened(value):
    return _each_array(lambda x: x.astype(np.float64) if x.dtype == np.float32 else x, value)


def in_torch(function, *args, **kwargs):
    """Call a PyTorch function on arrays."""
    import torch

    args = [_each_array(torch.tensor, value) for value in args]
    kwargs = {TORCH_KEYWORDS.get(k, k): _each_array(torch.tensor, v) for k, v in kwargs.items()}
    return function(*args, **kwargs).numpy()


def in_onnx(operator, *inputs, outputs=1, **attributes):
    """Run one node in ONNX's reference evaluator."""
    from onnx.helper import make_node
    from onnx.reference import ReferenceEvaluator

    feeds = {f"x{i}": np.asarray(value) for i, value in enumerate(inputs)}
    node = make_node(operator, list(feeds), [f"y{i}" for i in range(outputs)], **attributes)
    results = ReferenceEvaluator(node).run(None, feeds)
    return tuple(results) if outputs > 1 else results[0]


@functools.cache
def _table(kind):
    """One table merged from all families. No entry may hide another."""
    merged = {}
    for family in _families():
        if kind == "twins":
            own = {
                name: value
                for name, value in family.items()
                if inspect.isfunction(value) and value.__module__ == family["__name__"]
                if not name.startswith("_")
            }
        else:
            own = family.get(kind, {})
        assert not merged.keys() & own, f"two families define {merged.keys() & own}"
        merged.update(dict.fromkeys(own) if isinstance(own, set) else own)
    return merged


@functools.cache
def _families():
    return [runpy.run_path(str(path)) for path in sorted(FOLDER.glob("*.py"))]


def is_numerical(name):
    return name not in _table("NOT_NUMERICAL")


def twin_of(name):
    """`name` is as in "gelu", "Softmax" or "post.gelu"."""
    import torch

    short = name.removeprefix("post.")
    for key in (name.replace(".", "_"), short):
        if key in _table("twins"):
            return _table("twins")[key]
    if hasattr(np, short):
        return getattr(np, short)
    for module in (torch.nn.functional, torch):
        if hasattr(module, short):
            return functools.partial(in_torch, getattr(module, short))
    pytest.fail(
        f"dn.{name} has no twin: define {name.replace('.', '_')}() with NumPy, PyTorch or ONNX, "
        f"or add it to NOT_NUMERICAL if it computes nothing, {HELP}"
    )


def expected_of(name, parameters, call, *first):
    """The twin's result for one of `calls_of`. A post-op's input comes `first`."""
    twin, given = twin_of(name), {key: widened(value) for key, value in call.items()}
    required = [given.pop(key) for key, p in parameters.items() if p.default is p.empty]
    try:
        with np.errstate(all="ignore"):
            return twin(*map(widened, first), *required, **given)
    except TypeError as error:
        pytest.fail(f"the twin of dn.{name} takes other arguments ({error}): define one {HELP}")


def calls_of(name, parameters):
    """Keyword dicts that between them give each parameter a value other than its default."""
    wanted = {key: p for key, p in parameters.items() if key not in GIVEN_BY_THE_TEST}
    calls = _table("CALLS").get(name) or _drawn(name, wanted)
    for key, p in wanted.items():
        values = [call[key] for call in calls if key in call]
        if all(type(value) is type(p.default) and value == p.default for value in values):
            pytest.fail(
                f"no call of dn.{name} sets {key} to other than its default: add one {HELP}"
            )
    return calls


def _drawn(name, parameters):
    table, values = _table("ARGUMENTS"), {}
    for key in parameters:
        values[key] = table.get(f"{name}.{key}") or table.get(key)
        if not values[key]:
            pytest.fail(f'dn.{name} needs values: add "{name}.{key}" to ARGUMENTS {HELP}')
    plain = {key: values[key][0] for key, p in parameters.items() if p.default is p.empty}
    alone = [{**plain, key: v} for key in values for v in values[key][key in plain :]]
    together = [{key: own[index] for key, own in values.items()} for index in (0, -1)]
    return [plain, *alone, *together]
