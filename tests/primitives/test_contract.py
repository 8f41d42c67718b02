"""What every primitive promises: operands, results, errors, pickles, threads and lifetimes."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dnnlpy as dn
from dnnlpy import Memory, MemoryDesc, post
from dnnlpy._ffi.descs import Desc, with_strides
from dnnlpy._ffi.kernels import Kernel
from dnnlpy.testing import assert_close

N = 96
MD = MemoryDesc((N, N), "f32")
RELU = dn.Attr(post_ops=[post.relu()])
# How to make each class, from dnnlpy or its reference, and how many operands it takes.
CLASSES = {
    "Matmul": (lambda lib, md: lib.Matmul(md, md, md, attr=RELU), 2),
    "Binary": (lambda lib, md: lib.Binary("sub", md, md, attr=RELU), 2),
    "Eltwise": (lambda lib, md: lib.Eltwise("elu", md, alpha=0.5), 1),
    "Reorder": (lambda lib, md: lib.Reorder(md, md), 1),
    "Softmax": (lambda lib, md: lib.Softmax(md, axis=0), 1),
    "LayerNorm": (lambda lib, md: lib.LayerNorm(md, eps=0.1), 1),
    "Reduction": (
        lambda lib, md: lib.Reduction("mean", md, MemoryDesc((1, md.shape[1]), "f32")),
        1,
    ),
}
pytestmark = pytest.mark.parametrize("name", CLASSES)


def make(name, md=MD, lib=dn):
    return CLASSES[name][0](lib, md)


def expect(name, *operands):
    return make(name, lib=dn.reference)(*operands)


@pytest.fixture
def xs(name, randn):
    return [randn(N, N) for _ in range(CLASSES[name][1])]


def test_arrays_give_a_fresh_array_and_memory_gives_memory(name, xs):
    primitive = make(name)
    first, second = primitive(*xs), primitive(*map(Memory.from_numpy, xs))
    assert (type(first), first.dtype, second.desc) == (np.ndarray, np.float32, primitive.dst_desc)
    assert not any(np.shares_memory(first, other) for other in (*xs, primitive(*xs)))
    assert_close(first, expect(name, *xs))
    assert_array_equal(second.numpy(), first)


def test_queries(name):
    primitive = make(name)
    assert primitive.src_desc == MD
    assert primitive.arg_desc("bias") == MemoryDesc.empty()
    assert primitive.impl
    assert not primitive.impl.startswith("ref")
    assert repr(primitive).startswith(f"<{name} ")
    with pytest.raises(dn.InvalidArgumentsError, match="nonsense"):
        primitive.arg_desc("nonsense")


@pytest.mark.parametrize(
    "view",
    [
        np.transpose,
        np.flip,
        lambda x: x.astype(">f4"),
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: np.frombuffer(b"." + x.tobytes(), "f", offset=1).reshape(x.shape),
    ],
    ids=["transposed", "reversed", "swapped", "broadcast", "unaligned"],
)
def test_any_array_of_the_right_shape(name, xs, view):
    primitive, views = make(name), list(map(view, xs))
    primitive(*xs)
    assert_close(primitive(*views), expect(name, *views))


@pytest.mark.parametrize("where", [np.s_[1:], np.s_[:0:-1], np.s_[:-1]], ids=str)
def test_out_may_be_or_overlap_an_operand(name, xs, where):
    primitive, buffer = make(name), np.vstack([xs[0], xs[0][:1]])
    out = buffer[where][: primitive.dst_desc.shape[0]]
    assert primitive(buffer[:-1], *xs[1:], out=out) is out
    assert_close(out, expect(name, *xs))


def test_a_strided_out_keeps_its_gaps(name, xs):
    primitive = make(name)
    buffer = np.full((*primitive.dst_desc.shape, 2), 7, "f")
    assert_close(primitive(*xs, out=buffer[..., 0]), expect(name, *xs))
    assert (buffer[..., 1] == 7).all()


def test_blocked_operands(name, xs):
    md = MemoryDesc((N, N), "f32", "AB16b16a")
    operands = [Memory.from_numpy(x).reorder(md) for x in xs]
    assert_close(make(name, md)(*operands).numpy(), expect(name, *xs))
    with pytest.raises(dn.InvalidArgumentsError, match="reorder"):
        make(name, md)(*xs)
    with pytest.raises(dn.InvalidArgumentsError, match="reorder"):
        make(name)(*operands)


def test_runtime_dims(name, xs):
    primitive = make(name, MemoryDesc((dn.RUNTIME_DIM,) * 2, "f32"))
    for n in (N, 1, 5, N):
        operands = [x[:n, :n] for x in xs]
        assert_close(primitive(*operands), expect(name, *operands))
    assert primitive(*(x[:0, :0] for x in xs)).size == 0


def test_any_becomes_a_layout(name, xs):
    primitive = make(name, MemoryDesc((N, N), "f32", "any"))
    assert primitive.src_desc.format_kind == primitive.dst_desc.format_kind == "blocked"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x, out: (x[1:], out), r"src.*\(95, 96\)"),
        (lambda x, out: (x.astype(float), out), "src.*float64"),
        (lambda x, out: (None, out), "needs src"),
        (lambda x, out: ("x", out), "src"),
        (lambda x, out: (np.ma.masked_less(x, 0), out), "mask"),
        (lambda x, out: (x, out[:, 1:]), "out"),
        (lambda x, out: (x, out.view(np.int32)), "out.*int32"),
        (lambda x, out: (x, out.tolist()), "out"),
        (lambda x, out: (x, np.broadcast_to(out, out.shape)), "read-only"),
        (lambda x, out: (x, Memory.from_numpy(np.broadcast_to(out, out.shape))), "read-only"),
        (lambda x, out: (x, np.lib.stride_tricks.as_strided(out, strides=(0, 0))), "out"),
    ],
)
def test_an_error_names_its_cause_and_changes_nothing(name, xs, spoil, cause):
    primitive = make(name)
    out = primitive(*xs, out=primitive(*xs))
    out.fill(7)
    before = np.array(xs)
    x, target = spoil(xs[0], out)
    with pytest.raises(dn.InvalidArgumentsError, match=cause) as caught:
        primitive(x, *xs[1:], out=target)
    assert name in str(caught.value)
    assert (out == 7).all()
    assert_array_equal(xs, before)
    assert_close(primitive(*xs, out=out), expect(name, *xs))


def test_pickle(name, xs, repickle):
    primitive = make(name)
    assert_array_equal(repickle(primitive)(*xs), primitive(*xs))


def test_eight_threads_share_one_primitive(name, xs):
    primitive = make(name)
    inputs = [[np.roll(x, shift) for x in xs] for shift in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda given: [primitive(*given) for _ in range(20)], inputs))
    for given, repeats in zip(inputs, results):
        assert_close(repeats[0], expect(name, *given))
        assert all(np.array_equal(result, repeats[0]) for result in repeats)


def test_a_primitive_holds_no_operand(name, xs):
    primitive = make(name)
    xs.append(primitive(*xs).copy())
    primitive(*xs[:-1], out=xs[-1])
    alive = [weakref.ref(x) for x in xs]
    xs.clear()
    assert not any(ref() is not None for ref in alive)


def test_handles_do_not_leak(name, xs, monkeypatch):
    kernels, descs = [], []
    for cls, seen in ((Kernel, kernels), (Desc, descs)):

        def record(self, *args, init=cls.__init__, seen=seen):
            init(self, *args)
            seen.append(weakref.ref(self))

        monkeypatch.setattr(cls, "__init__", record)
    dn.cache_clear()
    primitive = make(name, MemoryDesc((N, N), "f32"))
    primitive(*xs)
    alive = weakref.ref(primitive)
    del primitive
    dn.cache_clear()
    with_strides.cache_clear()
    gc.collect()
    assert descs
    assert [ref() for ref in (alive, *kernels, *descs) if ref() is not None] == []
