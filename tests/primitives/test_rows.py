"""Softmax, LayerNorm and Reduction."""

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy import LayerNorm, MemoryDesc, Reduction, Softmax, reference
from dnnlpy._core.algorithms import REDUCTIONS
from dnnlpy.testing import assert_close

SHAPE = (3, 5, 19)
MD, ONE = MemoryDesc(SHAPE, "f32"), MemoryDesc((1, 1, 1), "f32")


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax_of_large_logits(randn, dtype, log, axis):
    md = MemoryDesc(SHAPE, dtype)
    x = (randn(*SHAPE) * 3 + 200).astype(md.dtype)
    expected = reference.Softmax(md, axis=axis, log=log)(x)
    assert_close(Softmax(md, axis=axis, log=log)(x, out=x), expected)


@pytest.mark.parametrize("names", [(), ("scale",), ("shift",), ("scale", "shift")], ids=str)
def test_layer_norm_with_optional_operands(randn, names):
    x, given = randn(*SHAPE), {name: randn(19) for name in names}
    assert_close(LayerNorm(MD)(x, **given), reference.LayerNorm(MD)(x, **given))


def test_layer_norm_of_a_constant_row_is_the_shift(randn):
    shift = randn(19)
    assert_close(LayerNorm(MD)(np.ones(SHAPE, "f"), shift=shift), np.broadcast_to(shift, SHAPE))


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("shape", [(3, 5, 1), (1, 5, 1), (3, 1, 19), SHAPE], ids=str)
def test_each_reduction(randn, name, shape):
    x, arguments = randn(*SHAPE), (name, MD, MemoryDesc(shape, "f32"), 3, 0.5)
    assert_close(Reduction(*arguments)(x), reference.Reduction(*arguments)(x))


@pytest.mark.parametrize(
    ("name", "identity"),
    {"sum": 0, "mul": 1, "max": -np.inf, "min": np.inf, "mean": np.nan}.items(),
)
def test_reducing_an_empty_axis_writes_the_identity(name, identity):
    reduction = Reduction(name, MemoryDesc((2, 0), "f32"), MemoryDesc((2, 1), "f32"))
    assert_close(reduction(np.ones((2, 0), "f"), out=np.full((2, 1), 7, "f")), [[identity]] * 2)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Softmax(MD, axis=3), "axis"),
        (lambda: Softmax(MD, axis=1.5), "axis"),
        (lambda: Softmax(MD, ONE), "shape"),
        (lambda: LayerNorm(MD, eps=-1), "eps"),
        (lambda: LayerNorm(MD, eps=np.nan), "eps"),
        (lambda: LayerNorm(MD)(np.ones(SHAPE, "f"), np.ones(5, "f")), "scale.*19"),
        (lambda: LayerNorm(MD)(np.ones(SHAPE, "f"), shift=np.ones(19, complex)), "shift"),
        (lambda: LayerNorm(MD)(np.ones(SHAPE, "f"), np.full(19, "1")), "scale"),
        (lambda: Reduction("median", MD, ONE), "median"),
        (lambda: Reduction("sum", MD, MemoryDesc((3, 5), "f32")), "reduced axes"),
        (lambda: Reduction("sum", MD, MemoryDesc((3, 5, 2), "f32")), "reduced axes"),
        (lambda: Reduction("norm_lp_sum", MD, ONE, p=0.5), "at least 1"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(dn.InvalidArgumentsError, match=cause):
        make()


@pytest.mark.parametrize("make", [Softmax, LayerNorm, lambda md: Reduction("sum", md, ONE)])
def test_float64_is_refused_by_name(make):
    with pytest.raises(dn.UnimplementedError, match="float64"):
        make(MemoryDesc(SHAPE, "f64"))
