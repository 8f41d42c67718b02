"""Long runs and huge arrays. Run with -s to see the figures."""

import pytest
from processes import output_of

pytestmark = pytest.mark.slow

GROWTH = """
def rss():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

def measure(step, warm, count):
    for i in range(warm):
        step(i)
    before = rss()
    for i in range(warm, warm + count):
        step(i)
    print(before, rss())
"""


def growth(code):
    before, after = map(float, output_of(GROWTH + code, timeout=900).split())
    print(f"RSS {before:.1f} MiB -> {after:.1f} MiB")
    return after - before


def test_memory_is_flat_over_a_million_calls():
    code = """
x = a[:8, :8].copy()
w, out, nan = dn.pack(x, "int8"), x.copy(), x * np.nan
calls = [
    lambda: dn.matmul(x, x, x[0], [dn.post.gelu()]), lambda: x @ w, lambda: dn.relu(nan),
    lambda: dn.add(x, rng.random(), out=out), lambda: dn.softmax(x.T),
]
measure(lambda i: calls[i % 5](), 10_000, 1_000_000)
"""
    assert growth(code) < 2


def test_memory_is_flat_over_20000_shapes():
    code = """
def step(i):
    j = i * 7919 % 30_011  # all different, and later ones no larger than earlier ones
    x = np.ones((1 + j % 173, 1 + j // 173), np.float32)
    [dn.relu, dn.softmax, lambda x: dn.matmul(x, x.T), lambda x: dn.add(x, x[0])][i % 4](x)
measure(step, 10_000, 20_000)
"""
    assert growth(code) < 32


# Rows repeat with a prime period, so that an index that wraps at 2 ** 31 reads another value.
HUGE = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (11 << 30, 11 << 30))
def huge(dtype):
    x = np.empty((2**25 + 4099, 64), dtype)
    period = rng.integers(-9, 10, (1009, 64)).astype(dtype)
    for start in range(0, len(x), 1009):
        x[start : start + 1009] = period[: len(x) - start]
    return x, period

def check(actual, period):
    block = np.tile(period, (16, 1))
    for start in range(0, len(actual), len(block)):
        part = actual[start : start + len(block)]
        assert np.array_equal(part, block[: len(part)]), start
    print(actual.shape, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10, "MiB at most")
"""


@pytest.mark.parametrize(
    "code",
    [
        "x, p = huge(dn.bfloat16); check(dn.relu(x), np.maximum(p, 0))",
        "x, p = huge('f4'); check(dn.add(x, p[0], out=x), p + p[0])",
        "x, p = huge('i1'); check(dn.transpose(x).T, p)",
        "x, p = huge('i1'); check(dn.matmul(x, p[:2].T), p.astype(int) @ p[:2].T)",
        "x, p = huge('f4'); check(dn.matmul(x, p[:2].T), p @ p[:2].T)",
    ],
    ids=["relu", "add", "transpose", "int8 matmul", "float32 matmul"],
)
def test_more_than_2_to_the_31_elements(code):
    print(report := output_of(HUGE + code, timeout=600))
    assert str(2**25 + 4099) in report
