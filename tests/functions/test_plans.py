"""float32 work runs on oneDNN's fast kernels, once, and `explain` says so."""

import re
from itertools import product

import numpy as np
import pytest
from cases import UNARY

import dnnlpy as dn
from dnnlpy.testing import assert_close

F32 = np.float32
LAYOUTS = {
    "dense": lambda x: x,
    "transposed": np.asfortranarray,
    "padded": lambda x: np.concatenate([x, x[..., :3]], -1)[..., : x.shape[-1]],
    "stepped": lambda x: x.repeat(2, -1)[..., ::2],
    "reversed": lambda x: x[::-1],
}


def assert_fast(name, *args, layout="dense", **kwargs):
    """NumPy may copy a layout that no fast kernel reads. The rest is oneDNN's."""
    text = dn.explain(getattr(dn, name), *args, **kwargs)
    allowed = {"copy"} if layout in ("stepped", "reversed") else set()
    allowed |= {"log"}  # oneDNN's is wrong near 1
    assert set(re.findall(r"^ *NumPy (\w+)", text, re.MULTILINE)) <= allowed, text
    assert text.kernels or name == "log" or (name == "transpose" and "copy" in allowed), text
    assert not any(kernel.startswith(("ref", "simple")) for kernel in text.kernels), text
    assert "careful" not in text, text


def broadcasts(*shape):
    return [*product(*[(1, size) for size in shape])]


@pytest.mark.parametrize(
    "left, right",
    [
        ((2048, 2048), (1, 2048)),
        ((2048, 1), (1, 2048)),
        ((8, 64, 56, 56), (8, 1, 56, 1)),
        ((1048576, 3), (1, 3)),
        ((65536, 3), (65536, 1)),
        ((16, 1, 24, 1), (1, 12, 1, 40)),
        *[((4, 12, 24, 40), shape) for shape in broadcasts(4, 12, 24, 40)],
    ],
    ids=str,
)
def test_broadcasts(left, right):
    a, b = np.ones(left, F32), np.ones(right, F32)
    for name in ("add", "divide", "maximum"):
        assert_fast(name, a, b)
        assert_fast(name, b, a)


@pytest.mark.parametrize("shape", [(), (256,), (256, 1), (256, 256)], ids=str)
def test_comparisons(shape, randn):
    assert_fast("greater", randn(256, 256), randn(*shape))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("role", ["input", "out"])
@pytest.mark.parametrize("name", ["relu", "add", "matmul", "softmax", "layer_norm", "transpose"])
def test_layouts(name, role, layout, randn):
    x, odd = randn(256, 256), LAYOUTS[layout](randn(256, 256))
    others = [x] * (name in ("add", "matmul"))
    if role == "out":
        assert_fast(name, x, *others, out=odd, layout=layout)
    else:
        assert_fast(name, odd, *others, layout=layout)
        assert_fast(name, *others, odd, layout=layout)


@pytest.mark.parametrize(
    "batch, shape",
    [(batch, s) for batch in [(), (3,), (2, 3)] for s in broadcasts(*batch, 64, 80)],
    ids=str,
)
def test_bias_and_post_op_shapes(batch, shape, randn):
    a, b, extra = randn(*batch, 64, 48), randn(*batch, 48, 80), randn(*shape)
    for options in ({"bias": extra}, {"post_ops": [dn.post.multiply(extra)]}):
        assert_fast("matmul", a, b, **options)
        assert_close(dn.matmul(a, b, **options), dn.reference.matmul(a, b, **options))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_post_op_layouts(layout, randn):
    x = randn(256, 256)
    assert_fast("matmul", x, x, post_ops=[dn.post.add(LAYOUTS[layout](x))], layout=layout)


@pytest.mark.parametrize("batch", broadcasts(2, 3, 4), ids=str)
def test_batch_broadcasts(batch, randn):
    a, b = randn(2, 3, 4, 48, 48), randn(*batch, 48, 48)
    assert_fast("matmul", a, b)
    assert_fast("matmul", b, a.mT)


def zeros(*shape, dtype=F32):
    return np.zeros(shape, dtype)


CLIFFS = {
    "column-major and tall": lambda: ("matmul", zeros(640, 63448).T, zeros(2, 640).T),
    "softmax down columns": lambda: ("softmax", zeros(2048, 2048), 0),
    "softmax on a middle axis": lambda: ("softmax", zeros(8, 64, 56, 56), 1),
    "padded rows": lambda: ("relu", zeros(1024, 1040)[:, :1024]),
    "long dot": lambda: ("matmul", zeros(2**21), zeros(2**21)),
    "matrix by vector": lambda: ("matmul", zeros(2048, 2048), zeros(2048)),
    "large transpose": lambda: ("transpose", zeros(2048, 2048)),
    "tall uint8 transpose": lambda: ("transpose", zeros(131071, 64, dtype=np.uint8)),
    "to channels last": lambda: ("convert_layout", zeros(8, 64, 56, 56), "nchw", "nhwc"),
}


@pytest.mark.parametrize("cliff", CLIFFS)
def test_cliffs(cliff):
    assert_fast(*CLIFFS[cliff]())


def test_cliffs_of_other_dtypes_avoid_reference_kernels(randn):
    x = randn(256, 256)
    rows, columns = dn.quantize(x, np.uint8, axis=0), dn.quantize(x, axis=1)
    for text in (
        dn.explain(dn.astype, x, np.float16),
        dn.explain(dn.matmul, rows, columns),
        dn.explain(dn.matmul, x, x, dtype="u8", out_scale=1, out_zero_point=np.arange(256)),
    ):
        assert not any(kernel.startswith(("ref", "simple")) for kernel in text.kernels), text


@pytest.mark.parametrize("scale", [0, 1, 10])
@pytest.mark.parametrize("name", [*UNARY, "softmax", "log_softmax", "layer_norm"])
def test_ordinary_data_needs_no_careful_plan(name, scale, randn):
    x = scale * randn(200, 200)
    x = abs(x) + 1 if name in ("log", "sqrt") else x
    assert_fast(name, x)
    if hasattr(dn.post, name):
        assert_fast("matmul", x, np.eye(200, dtype=F32), post_ops=[getattr(dn.post, name)()])


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(F32).min, -1e9])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_masks_need_no_careful_plan(name, axis, mask, randn):
    x = np.where(np.tri(131, dtype=bool), randn(131, 131), F32(mask))
    assert_fast(name, x, axis)
    assert_close(getattr(dn, name)(x, axis), getattr(dn.reference, name)(x, axis), atol=1e-6)


@pytest.mark.parametrize("name", ["relu", "add", "matmul", "softmax", "layer_norm", "transpose"])
def test_small_work_is_planned_on_one_thread(name, randn):
    for size, most in ((16, 1), (512, min(2, dn.get_num_threads()))):
        operands = [randn(size, size)] * (2 if name in ("add", "matmul") else 1)
        with dn.threads(2):
            text = dn.explain(getattr(dn, name), *operands)
        assert max(map(int, re.findall(r"(\d+) thread", text))) == most, text


def test_explain_names_kernels_and_the_careful_plan(randn):
    x = randn(64, 64)
    text = dn.explain(dn.relu, x)
    assert repr(text) == str(text) and "relu" in text and text.kernels[0] in text
    x[-1, -1] = np.nan
    assert "careful" in dn.explain(dn.relu, x)
    assert "careful" not in dn.explain(dn.relu, randn(64, 64))


def test_explain_says_why_numpy_ran():
    with pytest.warns(dn.FallbackWarning):
        text = dn.explain(dn.relu, np.ones(3))
    assert re.search("NumPy relu.*no exact kernel", text) and not text.kernels


def test_explain_gives_out_its_contents_back(randn):
    x, out = randn(4, 4), np.full((4, 4), 7, F32)
    dn.explain(dn.matmul, x, x, post_ops=[dn.post.accumulate()], out=out)
    assert (out == 7).all()


def test_explain_covers_any_code_even_another_explain(randn):
    x = randn(4, 4)
    assert "no dnnlpy operation" in dn.explain(np.tanh, x)
    text = dn.explain(lambda: (dn.relu(x), dn.explain(dn.exp, x), dn.tanh(x)))
    assert "relu" in text and "tanh" in text


@pytest.mark.parametrize("shape", [(3, 5), (79, 37), (301, 517)])
def test_idle_vector_lanes_raise_no_false_alarm(randn, shape):
    x, row = np.abs(randn(*shape)) + 1, np.abs(randn(shape[1])) + 1
    weights = np.abs(randn(shape[1], shape[1]))
    for call in (
        dn.fuse(lambda x: dn.relu(x / row)),
        dn.fuse(lambda x: np.tanh(1 / x)),
        dn.fuse(lambda x: dn.gelu(x @ weights / row)),
        lambda x: dn.quantize(x, axis=1),
        lambda x: x @ dn.pack(weights, np.int8),
    ):
        assert "careful" not in dn.explain(call, x)


def test_python_scalars_are_post_ops(randn):
    x = randn(64, 64)
    text = dn.explain(dn.matmul, x, x, bias=1, post_ops=[dn.post.multiply(0.5)])
    assert "one crossing" in text


def test_rows_are_shared_out_once_even_if_numpy_runs_a_post_op():
    x, w = np.ones((20_003, 32), F32), np.ones((32, 40), F32)
    with dn.threads(2):
        text = dn.explain(dn.matmul, x, w, post_ops=[dn.post.log()])
    assert text.count("for each") <= 2, text


@pytest.mark.parametrize("shapes", [((3000, 3, 3), (3000, 3, 2)), ((3000, 2, 2), (3000, 2, 1))])
def test_tiny_matrices_take_no_call_each(randn, shapes):
    a, b = (randn(*shape) for shape in shapes)
    assert_close(dn.matmul(a, b), a @ b)
    assert "matmul" not in dn.explain(dn.matmul, a, b)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply"])
@pytest.mark.parametrize("rows, columns", [(300, 301), (20_001, 5), (3, 60_001), (1025, 1024)])
def test_a_row_and_a_column_give_exact_results(randn, name, rows, columns):
    row, column = randn(1, 2 * columns)[:, ::2], randn(rows, 1) * 1e-38 ** (rows % 2)
    row[0, :3], column[:3, 0] = (np.inf, np.nan, 0), (0, -np.inf, np.nan)
    with np.errstate(invalid="ignore"):
        for pair in ((row, column), (column, row)):
            np.testing.assert_array_equal(getattr(dn, name)(*pair), getattr(np, name)(*pair))


SETTINGS = {
    "leaky_relu": (dn.leaky_relu, lambda x, a: np.where(x > 0, x, a * x)),
    "elu": (dn.elu, lambda x, a: np.where(x > 0, x, a * np.expm1(x))),
    "softplus": (dn.softplus, lambda x, a: np.logaddexp(0, a * x) / a),
    "layer_norm": (
        lambda x, a: dn.layer_norm(x[1:], eps=abs(a)),
        lambda x, a: (x - x.mean(1, keepdims=True))[1:] / np.sqrt(x.var(1)[1:, None] + abs(a)),
    ),
    "rms_norm": (
        lambda x, a: dn.rms_norm(x[1:], eps=abs(a)),
        lambda x, a: x[1:] / np.sqrt((x * x).mean(1)[1:, None] + abs(a)),
    ),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_that_keeps_changing_needs_no_new_plans(randn, name):
    (ours, theirs), x = SETTINGS[name], randn(4, 40)
    dn.cache_clear()
    for index, value in enumerate(np.linspace(-3, 3, 200).tolist()):
        x[0, :4] = (np.nan, np.inf, -np.inf, 1e38) if index % 2 else 0
        with np.errstate(all="ignore"):
            assert_close(ours(x, value), theirs(x.astype(float), value), atol=1e-6)
    assert dn.cache_info().misses < 80


@pytest.mark.parametrize("columns", [(), (3,)])
@pytest.mark.parametrize("special", [0, np.nan, np.inf])
def test_short_rows_are_multiplied_together_and_stay_apart(randn, columns, special):
    x, w = randn(77, 131, 3), randn(3, *columns)
    x[5, 7, 1] = special
    assert_close(dn.matmul(x, w, bias=1.5), x.astype(float) @ w + 1.5)


@pytest.mark.parametrize("flipped", [False, True])
def test_vectors_that_meet_one_matrix_are_one_product(randn, flipped):
    a, b = randn(3, 20, 64), randn(500, 3, 64, 1)
    a, b = (b.mT, a.mT) if flipped else (a, b)
    bias = randn(*(a @ b).shape)
    assert_close(dn.matmul(a, b, bias), a.astype(float) @ b + bias)
    assert "3x500x" in dn.explain(dn.matmul, a, b) or "500x64" in dn.explain(dn.matmul, a, b)


def test_tanh_keeps_small_results_and_reaches_one():
    x = np.geomspace(1e-30, 50, 100_000).astype(F32)
    x = np.concatenate([x, -x, F32([0, np.inf, -3e38])])
    np.testing.assert_allclose(dn.tanh(x), np.tanh(x.astype(float)), rtol=6e-7)
    assert (np.abs(dn.tanh(x[np.abs(x) > 9.1])) == 1).all()


@pytest.mark.parametrize("channels", [16, 13])
def test_a_blocked_operand_of_elementwise_work_stays_blocked(randn, channels):
    x, gain = randn(2, channels, 9, 9), randn(1, channels, 1, 1)
    blocked = dn.MemoryDesc(x.shape, tag="nChw8c")
    scaling = dn.Attr(post_ops=[dn.post.multiply(dn.MemoryDesc(gain.shape))])
    sigmoid, memory = (
        dn.Eltwise("logistic", blocked, attr=scaling),
        dn.Memory.from_numpy(x).reorder(blocked),
    )
    result = sigmoid(memory, post_args=[gain])
    assert_close(result.numpy(), gain / (1 + np.exp(-x.astype(float))))
    assert np.count_nonzero(result.raw.view(F32)) == x.size
    assert " blocked" not in dn.explain(sigmoid, memory, post_args=[gain]).split("plan:")[1]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_long_integer_sums_that_fit_in_float32_run_once(dtype):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 9, (40, 600)).astype(dtype), rng.integers(-9, 9, (600, 32), np.int8)
    image, filters = x.reshape(1, 600, 5, 8), w.T.reshape(32, 600, 1, 1)
    assert "careful" not in dn.explain(dn.matmul, x, w)
    assert "careful" not in dn.explain(dn.conv, image, filters)
