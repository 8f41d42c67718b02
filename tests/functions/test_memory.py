"""What calls allocate, what they keep, and the plan cache."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import dnnlpy as dn
from dnnlpy._plan import cache

F32 = np.float32


def with_peak(call):
    dn.cache_clear()
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module", params=["float32", "bfloat16", "float16", "int8", "uint8"])
def mapped(request, tmp_path_factory):
    """A read-only matrix of 24 MiB on disk. Row i holds i % 7."""
    path, dtype = tmp_path_factory.mktemp("mapped") / "matrix", np.dtype(request.param)
    rows = (24 << 20) // 512 // dtype.itemsize
    (np.arange(rows) % 7).astype(dtype).repeat(512).tofile(path)
    yield np.memmap(path, dtype, "r", shape=(rows, 512))
    path.unlink()


@pytest.mark.parametrize(
    "partner, side",
    [(partner, side) for partner in ("same", "float32", "scaled") for side in ("left", "right")]
    + [(f"pack {dtype}", "left") for dtype in ("float32", "bfloat16", "int8")],
)
def test_a_mapped_matrix_is_never_copied_whole(mapped, partner, side):
    small = np.ones((512, 4), mapped.dtype if partner == "same" else F32)
    a, b = (mapped, small) if side == "left" else (small.T, mapped.T)
    if partner.startswith("pack"):
        b = dn.pack(b, partner.split()[1])
    elif partner == "scaled":
        a, b = (dn.Quantized(x, 1.0) if x.itemsize == 1 else x for x in (a, b))
    actual, peak = with_peak(lambda: dn.matmul(a, b))
    assert peak < 0.75 * mapped.nbytes
    expected = np.tile(np.arange(len(mapped)) % 7 * 512, (4, 1))
    dn.testing.assert_close(actual.T if side == "left" else actual, expected)


@pytest.mark.parametrize("name", ["abs", "relu", "softmax"])
def test_work_in_place_needs_no_whole_copy(name):
    x = np.ones((4096, 2048), F32)
    _, peak = with_peak(lambda: getattr(dn, name)(x, out=x))
    assert peak < x.nbytes / 2


@pytest.mark.parametrize("size", [4, 1 << 14, 1 << 20])
@pytest.mark.parametrize(
    "keep",
    [lambda y: y, lambda y: y[1:][::2], memoryview, np.from_dlpack],
    ids=["array", "view", "memoryview", "dlpack"],
)
def test_a_result_is_never_reused_while_anything_refers_to_it(keep, size):
    x, kept = np.zeros(size, F32), []
    for value in range(5):
        dn.add(x, -1)
        kept.append(keep(dn.add(x, value)))
    assert all((np.asarray(y) == value).all() for value, y in enumerate(kept))


def test_a_result_is_fresh_even_when_nothing_changes():
    x = np.ones(5, F32)
    for y in (dn.transpose(x), dn.astype(x, F32), dn.clip(x), dn.power(x, 1), dn.add(x, 0)):
        assert y.flags.writeable and not np.shares_memory(x, y)


def test_the_cache_keeps_no_operand_alive(randn):
    dn.cache_clear()
    arrays = [randn(8, 8) for _ in range(5)]
    dn.matmul(*arrays[:3], [dn.post.add(arrays[3])], out=arrays[4])
    references = [*map(weakref.ref, arrays)]
    del arrays
    gc.collect()
    assert all(reference() is None for reference in references)


def test_cache_info_counts_and_cache_clear_resets(randn):
    dn.cache_clear()
    for rows in (3, 3, 3, 4):
        dn.relu(randn(rows, 5))
    info = dn.cache_info()
    assert (info.hits, info.misses, info.entries) == (2, 2, 2)
    assert 0 < info.nbytes < info.max_bytes
    dn.cache_clear()
    assert dn.cache_info()[:4] == (0, 0, 0, 0)


@pytest.fixture
def default_limit_afterwards():
    yield
    dn.set_cache_limit(None)


@pytest.mark.usefixtures("default_limit_afterwards")
@pytest.mark.parametrize("entries, nbytes", [(8, None), (2048, 1 << 19)])
def test_the_cache_is_bounded_and_keeps_what_is_in_use(entries, nbytes, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", entries)
    dn.set_cache_limit(nbytes)
    dn.cache_clear()
    for size in range(1, 41):
        assert dn.relu(np.ones(size, F32)).sum() == size
        dn.abs(np.ones(3, F32)), dn.abs(np.ones(3, F32))
        info = dn.cache_info()
        assert info.entries <= info.max_entries and info.nbytes <= info.max_bytes
    assert info.entries < 40 and info.misses == 41


def filters(x, *shape):
    return np.ones(shape, x.dtype)


LARGE_IMAGES = {
    "gray": ((1, 1, 2000, 2000), lambda x: dn.conv(x, filters(x, 1, 1, 3, 3), padding=1)),
    "signal": ((1, 1, 4_000_000), lambda x: dn.conv(x, filters(x, 1, 1, 31), padding=15)),
    "blur": ((1, 3, 1200, 1200), lambda x: dn.conv(x, filters(x, 3, 1, 5, 5), groups=3)),
    "layer": ((1, 32, 500, 500), lambda x: dn.conv(x, filters(x, 32, 32, 3, 3), padding=1)),
    "wide padding": ((1, 32, 500, 500), lambda x: dn.conv(x, filters(x, 16, 32, 1, 1), padding=4)),
    "int8 pack": (
        (1, 32, 500, 500),
        lambda x: dn.conv(x, dn.pack(np.ones((16, 32, 1, 1)), "int8")),
    ),
    "spread": (
        (1, 16, 400, 400),
        lambda x: dn.conv_transpose(x, filters(x, 16, 16, 1, 1), stride=2),
    ),
    "max": ((1, 3, 1200, 1200), lambda x: dn.max_pool(x, 3, 1, 1)),
    "thin volume": ((1, 1, 8, 800, 800), lambda x: dn.max_pool(x, 3, 1, 1)),
    "thin image": ((1, 1, 8, 600_000), lambda x: dn.conv(x, filters(x, 1, 1, 3, 3))),
    "whole mean": ((1, 3, 1500, 1500), lambda x: dn.avg_pool(x, 1500)),
    "long resize": ((1, 1, 4_000_000), lambda x: dn.resize(x, 2_900_001, "linear")),
    "mean": ((1, 32, 400, 400), lambda x: dn.avg_pool(x, 2)),
    "shrink": ((1, 1, 4000, 4000), lambda x: dn.resize(x, (3001, 900), "linear")),
    "grow": ((1, 3, 1500, 800), lambda x: dn.resize(x, (2100, 1700), "linear")),
    "nearest": ((1, 1, 200, 300, 300), lambda x: dn.resize(x, (150, 400, 250))),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8"])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", LARGE_IMAGES)
def test_a_large_image_is_copied_at_most_once(name, channels_last, dtype):
    (count, channels, *sizes), call = LARGE_IMAGES[name]
    x = np.moveaxis(np.ones((count, *sizes, channels), dtype), -1, 1)
    x = x if channels_last else x.copy()
    with dn.threads(2):
        result, peak = with_peak(lambda: call(x))
    assert peak - result.nbytes < x.nbytes * (not channels_last) + (10 << 20)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_large_group_is_not_copied(channels_last, dtype):
    x = np.moveaxis(np.ones((1, 800, 800, 8), dtype), -1, 1)
    x = x if channels_last else x.copy()
    with dn.threads(2):
        result, peak = with_peak(lambda: dn.group_norm(x, 1, filters(x, 8)))
    assert peak - result.nbytes < 5 << 20


ODD_GEOMETRIES = {
    "one axis grows as another shrinks": lambda x: dn.resize(x((1, 1, 2, 20011)), (20011, 2)),
    "the same with NaN": lambda x: dn.resize(x((1, 1, 2, 5003)) * np.nan, (5003, 2), "linear"),
    "a long stride": lambda x: dn.conv(
        x((1, 64, 7)), x((128, 1, 1024)), stride=4096, dilation=2, padding=8190, groups=64
    ),
    "mostly padding": lambda x: dn.conv(
        x((17, 64, 101)), x((64, 2, 400)), stride=100, dilation=128, padding=25536, groups=32
    ),
    "stride and dilation": lambda x: dn.conv_transpose(
        x((2, 128, 101)), x((128, 3, 1025)), stride=512, dilation=2
    ),
}


@pytest.mark.parametrize("name", ODD_GEOMETRIES)
def test_small_operands_need_no_huge_intermediate(name):
    with dn.threads(2):
        _, peak = with_peak(lambda: ODD_GEOMETRIES[name](lambda shape: np.ones(shape, F32)))
    assert peak < 60 << 20
