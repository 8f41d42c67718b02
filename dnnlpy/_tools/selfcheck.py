"""A short conformance pass on this CPU: each kind of kernel against the reference."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .. import post, reference
from .._core.algorithms import BINARY, ELTWISE
from .._core.arrays import Array
from .._core.dtypes import BF16, BYTES, F32, FLOATS, S8
from .._fusion.comparing import compare
from .._objects.desc import MemoryDesc
from .._objects.elementwise import Binary, Eltwise
from .._objects.memory import Memory
from .._ops import elementwise, movement, normalization, pooling, reduction
from .._ops.attention import attention
from .._ops.channel_norms import group_norm
from .._ops.conv import conv, conv_transpose
from .._ops.matmul import matmul, pack
from .._ops.selection import where
from ..testing import assert_close

_NOT_FINITE = (np.nan, np.inf, -np.inf)
_SPECIALS = (*_NOT_FINITE, 1e-40, 3e38)
_SIZES = ((3, 5), (300, 517))  # one thread, and all of them
_IMAGE_SIZES = ((1, 3, 5, 7), (2, 18, 30, 33))
# M, K and N on which some kernel for Intel's newer CPUs has been wrong, if only in an emulator.
_DOUBTFUL = (((17, 64, 1), BF16), ((17, 67, 65), S8), ((17, 67, 65), BF16), ((64, 1000, 64), BF16))

Check = tuple[str, Callable[[], None]]


def _values(*shape: int, special: float | None = None) -> Array:
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    if special is not None:
        values.flat[-2] = special
    return values


def _against_reference(ours: Callable[..., Any], theirs: Callable[..., Any], *args: Any) -> None:
    actual, expected = ours(*args), theirs(*args)
    assert_close(actual, expected, atol=1e-5 if actual.dtype == F32 else None)


def _on_special_values(make: Callable[[Any, MemoryDesc], Any], ours: Any, theirs: Any) -> None:
    for shape in _SIZES:
        actual, expected = (make(kind, MemoryDesc(shape)) for kind in (ours, theirs))
        for special in (None, *_SPECIALS):
            others = [_values(*shape)[::-1]] * (ours is Binary)
            _against_reference(actual, expected, _values(*shape, special=special), *others)


def _rows(function: Callable[..., Any], *args: Any) -> None:
    for shape in _SIZES:
        for special in (None, *_SPECIALS):
            x = _values(*shape, special=special)
            _against_reference(function, getattr(reference, function.__name__), x, *args)


def _images(special: float | None = None) -> Iterator[Array]:
    """A small one and a large one, each with its channels first and last in memory."""
    for count, channels, height, width in _IMAGE_SIZES:
        yield _values(count, channels, height, width, special=special)
        yield _values(count, height, width, channels, special=special).transpose(0, 3, 1, 2)


def _on_images(function: Callable[..., Any], *args: Any) -> None:
    for special in (None, *_NOT_FINITE):
        for x in _images(special):
            _against_reference(function, getattr(reference, function.__name__), x, *args)


def _convolution(function: Callable[..., Any], dtype: Any, window: int, depthwise: bool) -> None:
    """With plain filters if there is no dtype, and else with a pack."""
    for x in (*_images(), *_images(np.nan)):
        channels = x.shape[1]
        filters = _values(channels, 1 if depthwise else channels, window, window) / channels
        options = {"padding": window // 2, "groups": channels if depthwise else 1}
        actual, expected = (
            run(
                x,
                freeze(filters, dtype) if dtype is not None else filters,
                _values(channels),
                **options,
            )
            for run, freeze in (
                (function, pack),
                (getattr(reference, function.__name__), reference.pack),
            )
        )
        assert_close(actual, expected)


def _attention(causal: bool) -> None:
    for shape in ((1, 2, 5, 8), (2, 3, 200, 32)):
        for special in (None, np.nan):
            q, k = _values(*shape, special=special), _values(*shape)[::-1, ::-1]
            mask = None if causal else _values(shape[2], shape[2]) > -1
            _against_reference(attention, reference.attention, q, k, k[..., ::-1], mask, causal)


def _selection() -> None:
    for shape in _SIZES:
        for special in (None, *_SPECIALS):
            x = _values(*shape, special=special)
            _against_reference(where, reference.where, x > 0, x[::-1], x)


def _layer(dtype: Any, packed: bool, activations: Any = None) -> None:
    for m, k in _SIZES:
        x, weights = _values(m, k), _values(k, 70) / k**0.5
        if not packed:
            x, weights = x.astype(dtype), weights.astype(dtype)
        rest = (_values(70), [post.gelu(), post.add(_values(m, 70))])
        ours, theirs = (
            f(weights, dtype, activations) if packed else weights for f in (pack, reference.pack)
        )
        assert_close(matmul(x, ours, *rest), reference.matmul(x, theirs, *rest))


def _integer_matmul(left: Any, right: Any) -> None:
    for k in (64, 4099):
        a, b = (np.iinfo(t).max - (_values(40, k) > 0).astype(t) for t in (left, right))
        _against_reference(matmul, reference.matmul, a, b.T)


def _doubtful_matmul(shape: tuple[int, int, int], dtype: Any) -> None:
    m, k, n = shape
    a, b = ((_values(*sizes) * 30).clip(-127, 127).astype(dtype) for sizes in ((m, k), (k, n)))
    _against_reference(matmul, reference.matmul, a, b)
    if dtype != S8:
        a[8, 0] = np.inf  # which must stay in its own row
        _against_reference(matmul, reference.matmul, a, b)


def _movement() -> None:
    bits = np.random.default_rng(0).integers(0, 256, (4, 24, 40, 64), np.uint8)
    for dtype in (*FLOATS, S8, np.float64):
        x = bits.view(dtype)
        assert_close(movement.transpose(x).view(np.uint8), x.T.copy().view(np.uint8))
    x = _values(2, 17, 3, 5)
    blocked = Memory.from_numpy(x).reorder(MemoryDesc(x.shape, F32, "nChw8c"))
    assert_close(blocked.raw.view(F32)[reference.offsets(x.shape, "nChw8c")], x, rtol=0)


def _fusion() -> None:
    weights, bias = _values(517, 64), _values(64)
    comparison = compare(lambda x: elementwise.relu(x @ weights + bias) * 0.5, _values(300, 517))
    assert_close(comparison.result, comparison.expected)


def checks() -> Iterator[Check]:
    for name in ELTWISE:
        unary = partial(lambda name, kind, desc: kind(name, desc), name)
        yield name, partial(_on_special_values, unary, Eltwise, reference.Eltwise)
    for name in (name for name, row in BINARY.items() if row.in_onednn):
        binary = partial(lambda name, kind, desc: kind(name, desc, desc), name)
        yield name, partial(_on_special_values, binary, Binary, reference.Binary)
    for name in ("softmax", "log_softmax", "layer_norm", "rms_norm"):
        yield name, partial(_rows, getattr(normalization, name))
    for name in ("sum", "mean", "max", "min", "var", "std", "argmax", "argmin"):
        for axis in (0, 1, None):
            yield f"{name} over axis {axis}", partial(_rows, getattr(reduction, name), axis)
    yield "where", _selection
    for dtype in FLOATS:
        yield f"{dtype} matmul", partial(_layer, dtype, False)
    for dtype in (*FLOATS[:2], S8):
        yield f"{dtype} pack", partial(_layer, dtype, True)
    yield "int8 pack with 16-bit activations", partial(_layer, S8, True, np.int16)
    for left in BYTES:
        for right in BYTES:
            yield f"{left} by {right} matmul", partial(_integer_matmul, left, right)
    for shape, dtype in _DOUBTFUL:
        yield f"{dtype} matmul of {shape}", partial(_doubtful_matmul, shape, dtype)
    for causal in (False, True):
        yield f"{'causal' if causal else 'masked'} attention", partial(_attention, causal)
    for packed in (None, F32, BF16, S8):
        for window, depthwise in ((1, False), (3, False), (3, True)):
            name = f"{'depthwise ' * depthwise}{window} by {window} conv, pack {packed}"
            yield name, partial(_convolution, conv, packed, window, depthwise)
    yield "conv_transpose", partial(_convolution, conv_transpose, None, 3, False)
    yield "max_pool", partial(_on_images, pooling.max_pool, 3, 2, 1)
    yield "avg_pool", partial(_on_images, pooling.avg_pool, 3, 2, 1)
    for mode in ("nearest", "linear"):
        yield f"{mode} resize", partial(_on_images, pooling.resize, (12, 40), mode)
    yield "group_norm", partial(_on_images, group_norm, 3)
    yield "transposes and reorders", _movement
    yield "fusion", _fusion


def run() -> bool:
    """Print each failure and a count. True if all pass."""
    passed = failed = 0
    for name, check in checks():
        try:
            check()
            passed += 1
        except Exception as error:
            failed += 1
            print(f"FAILED {name}: {error}")
    print(f"{passed} passed, {failed} failed")
    return not failed
