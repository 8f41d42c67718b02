"""Sharing a process and tensors with PyTorch, and agreeing with its values."""

import numpy as np
import pytest
from processes import python

import dnnlpy as dn
from dnnlpy.testing import assert_close

pytestmark = pytest.mark.neighbours

TOGETHER = """
import {}
import numpy as np
x = np.random.default_rng(0).standard_normal((384, 384), np.float32)
torch.set_num_threads(2)
for count in (None, 1, 3):
    dnnlpy.set_num_threads(count)
    ours = dnnlpy.matmul(x, x.T)
    dnnlpy.testing.assert_close(ours, torch.from_numpy(x) @ torch.from_numpy(x).T)
    dnnlpy.testing.assert_close(ours, scipy.linalg.blas.sgemm(1, x, x.T))
    assert len(set(sklearn.cluster.KMeans(3, n_init=1, random_state=0).fit_predict(ours))) == 3
    assert torch.get_num_threads() == 2
"""


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])
def test_either_import_order(order):
    script = TOGETHER.format(
        ", ".join(["dnnlpy", "torch", "scipy.linalg", "sklearn.cluster"][::order])
    )
    done = python("-c", script, env={"OPENBLAS_NUM_THREADS": "2"}, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("count", [1, 2, 3])
def test_pytorchs_thread_count_is_left_alone(torch, randn, count):
    before, x = torch.get_num_threads(), randn(300 + count, 300)
    with dn.threads(count):
        dn.matmul(x, x.T)
        assert torch.get_num_threads() == before
    assert torch.get_num_threads() == before


@pytest.mark.parametrize("view", [lambda t: t, lambda t: t.T, lambda t: t[1:, ::2]])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_tensors_are_shared(torch, randn, dtype, view):
    tensor = view(torch.from_numpy(randn(6, 8)).to(getattr(torch, dtype)))
    shared = dn.Memory.from_numpy(tensor).numpy()
    assert (shared.ctypes.data, shared.dtype.name) == (tensor.data_ptr(), dtype)
    assert_close(dn.matmul(tensor, tensor.T), tensor.double() @ tensor.double().T)
    assert_close(dn.fuse(lambda t: dn.relu(t) * 2)(tensor), tensor.double().relu() * 2)
    expected = tensor.relu()
    assert dn.relu(tensor, out=tensor) is tensor
    assert torch.equal(tensor, expected)


@pytest.mark.parametrize("call", [dn.relu, lambda t: dn.relu(np.ones(4, np.float32), out=t)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_requires_grad_is_a_clear_error(torch, dtype, call):
    with pytest.raises(dn.InvalidTypeError, match="detach"):
        call(torch.ones(4, dtype=getattr(torch, dtype), requires_grad=True))


def test_a_lazily_negated_tensor_is_right_or_refused(torch):
    tensor = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    try:
        assert_close(dn.relu(tensor), np.array([0, 4]))
    except dn.InvalidTypeError as error:
        assert "resolve_neg" in str(error)


@pytest.mark.parametrize("convert", ["as_tensor", "from_dlpack"])
def test_a_fused_body_can_call_pytorch(torch, randn, convert):
    x = randn(4, 4)
    result = dn.fuse(lambda x: getattr(torch, convert)(x * 2).relu().numpy())(x)
    assert_close(result, np.maximum(x * 2, 0))


ACTIVATIONS = "relu sigmoid tanh gelu silu mish elu leaky_relu softplus hardswish hardsigmoid"


@pytest.mark.parametrize(
    "name, options",
    [(name, {}) for name in [*ACTIVATIONS.split(), "log_sigmoid"]]
    + [("gelu", {"approximate": "tanh"}), ("elu", {"alpha": 0.3}), ("softplus", {"beta": 3})]
    + [("leaky_relu", {"negative_slope": 0.2})],
    ids=str,
)
def test_activations(torch, name, options):
    special = [np.nan, np.inf, -np.inf, 0, -0.0, 1e-20, 90, -90, 1e30, -1e30]
    x = np.array([*special, *np.linspace(-12, 12, 191)], np.float32)
    theirs = getattr(torch.nn.functional, name.replace("log_", "log"))
    # In float64 PyTorch uses its own formulas; some float32 ones go to its copy of oneDNN.
    expected = theirs(torch.from_numpy(x).double(), **options)
    assert_close(getattr(dn, name)(x, **options), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "layer_norm"])
@pytest.mark.parametrize("transposed", [False, True])
def test_rows(torch, randn, name, transposed):
    x, scale, shift = randn(37, 37) * 3, randn(37), randn(37)
    x[0, 3], x[1, 4], x[2, 5], x[3], x[4] = np.nan, np.inf, -np.inf, -np.inf, 2
    x = np.asfortranarray(x) if transposed else x
    t, functional = torch.from_numpy, torch.nn.functional
    if name == "layer_norm":
        expected = functional.layer_norm(t(x), (37,), t(scale), t(shift))
        assert_close(dn.layer_norm(x, scale, shift), expected)
    else:
        for axis in (0, 1):
            assert_close(getattr(dn, name)(x, axis), getattr(functional, name)(t(x), axis))
