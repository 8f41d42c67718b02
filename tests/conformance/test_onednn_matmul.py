"""Matmul's attributes and queries.

The grid is from oneDNN's tests/gtests/test_matmul.cpp (Intel, Apache-2.0), which used the v2 API.
In v3, scales and zero points come with each call, so a static and a runtime value are one case.
"""

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy._ffi.features import VERSION
from dnnlpy._ffi.kernels import Kernel, argument
from dnnlpy._ffi.library import check, create, ffi, lib
from dnnlpy.testing import assert_close

SHAPES = {2: ((10, 7), (7, 20), (10, 20)), 3: ((2, 10, 7), (2, 7, 20), (2, 10, 20))}
NAMES = ("src", "weights", "dst")
POST_OPS = {"sum": dn.post.accumulate(), "relu": dn.post.eltwise("relu", 0, 0)}
ranks = pytest.mark.parametrize("rank", SHAPES)
static_and_runtime = pytest.mark.parametrize("runtime", [False, True], ids=["static", "runtime"])


def operands(rank, *dtypes):
    rng = np.random.default_rng(rank)
    return [rng.integers(-9, 10, shape).astype(t) for shape, t in zip(SHAPES[rank], dtypes)]


def describe(x, runtime=False):
    unknown = [dn.RUNTIME_DIM if runtime and size > 1 else size for size in x.shape]
    return dn.MemoryDesc(unknown, x.dtype)


def row(rank):
    return np.arange(-8, 12, dtype=np.float32).reshape((1,) * (rank - 1) + (20,))


@ranks
@static_and_runtime
@pytest.mark.parametrize("with_bias", [False, True], ids=["", "bias"])
@pytest.mark.parametrize("scale", ["none", "common", "per_n"])
@pytest.mark.parametrize("chain", ["", "sum", "relu", "sum relu", "relu sum"])
@pytest.mark.parametrize("dtypes", ["fff", "Bbf"], ids=["f32", "int8"])
def test_bias_output_scale_and_post_ops(rank, runtime, with_bias, scale, chain, dtypes):
    x, w, out = operands(rank, *dtypes)
    bias = row(rank) if with_bias else None
    # v2 scaled the sum of the product and the bias, as a leading multiply does.
    factor = {"none": None, "common": row(rank)[..., 10:11], "per_n": row(rank) / 4}[scale]
    factors = [] if factor is None else [factor]
    post_ops = [dn.post.multiply(describe(f, runtime)) for f in factors]
    expected = x.astype(float) @ w + (bias if with_bias else 0)
    expected *= 1 if factor is None else factor
    for name in chain.split():
        post_ops.append(POST_OPS[name])
        expected = expected + out if name == "sum" else np.maximum(expected, 0)
    mm = dn.Matmul(
        *(describe(a, runtime) for a in (x, w, out)),
        bias=describe(bias, runtime) if with_bias else None,
        attr=dn.Attr(post_ops=post_ops),
    )
    np.testing.assert_array_equal(mm(x, w, bias, post_args=factors, out=out), expected)


@ranks
@static_and_runtime
@pytest.mark.parametrize("per_n", [False, True], ids=["common", "per_n"])
def test_v3_scales_come_before_the_bias(rank, runtime, per_n):
    x, w, out = operands(rank, *"bbf")
    scale = row(rank) / 4 if per_n else 0.25
    attr = dn.Attr(scales={"src": 0, "weights": per_n << rank - 1, "dst": 0})
    mm = dn.Matmul(*(describe(a, runtime) for a in (x, w, out, row(rank))), attr=attr)
    result = mm(x, w, row(rank), src_scale=3, weights_scale=scale, dst_scale=2)
    assert_close(result, (x.astype(float) @ w * 3 * scale + row(rank)) / 2)


@ranks
@static_and_runtime
@pytest.mark.parametrize("per_n", [False, True], ids=["common", "per_n"])
@pytest.mark.parametrize("shifted", ["src", "weights", "dst", "src dst", "src weights dst"])
@pytest.mark.parametrize("dtypes", ["Bbi", "bbb", "bbf"])
def test_zero_points(rank, runtime, per_n, shifted, dtypes):
    arrays = dict(zip(NAMES, operands(rank, *dtypes)))
    # On src, the last axis is K.
    points = {
        name: np.full(arrays[name].shape[-1] if per_n else 1, argument(name) % 7 - 3)
        for name in shifted.split()
    }
    attr = dn.Attr(zero_points=dict.fromkeys(points, per_n << rank - 1))
    descs = [describe(a, runtime) for a in arrays.values()]
    lacking = (
        (rank == 3 or "weights" in points) if VERSION < (3, 3) else (rank == 3 and "dst" in points)
    )
    if per_n and lacking:
        with pytest.raises(dn.UnimplementedError, match=r"zero_point|attributes"):
            dn.Matmul(*descs, attr=attr)
        return
    x, w = (arrays[name].astype(int) - points.get(name, 0) for name in NAMES[:2])
    expected = x @ w + points.get("dst", 0)
    given = {f"{name}_zero_point": values for name, values in points.items()}
    result = dn.Matmul(*descs, attr=attr)(arrays["src"], arrays["weights"], **given)
    assert result.dtype == dtypes[2]
    np.testing.assert_array_equal(result, expected.clip(-128, 127) if dtypes == "bbb" else expected)


@ranks
@static_and_runtime
@pytest.mark.parametrize("with_bias", [False, True], ids=["", "bias"])
def test_argument_queries(rank, runtime, with_bias):
    descs = [describe(a, runtime) for a in operands(rank, *"fff")]
    descs.append(describe(row(rank), runtime) if with_bias else dn.MemoryDesc.empty())
    mm = dn.Matmul(*descs)
    assert [mm.arg_desc(name) for name in (*NAMES, "bias")] == descs
    assert [mm.src_desc, mm.weights_desc, mm.dst_desc, mm.bias_desc] == descs


def test_an_empty_cache_blob_is_refused():
    kernel = Kernel(dn.Matmul(*map(describe, operands(2, *"fff")))._spec())
    primitive = ffi.new("dnnl_primitive_t *")
    status = lib.dnnl_primitive_create_from_cache_blob(primitive, kernel._descriptor, 0, ffi.NULL)
    with pytest.raises(dn.InvalidArgumentsError):
        check(status, "cache blob")
    assert create("primitive", lib.dnnl_primitive_create, kernel._descriptor, doing="matmul")
