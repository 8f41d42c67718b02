"""The costs around the kernels. Each is measured in a fresh process."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial

import numpy as np
from workers import seconds_a_call

import dnnlpy as dn


def best(*functions):
    """Seconds a call for each. They take turns, so that noise hits all alike."""
    return np.min([[seconds_a_call(f) for f in functions] for _ in range(5)], axis=0)


def small_calls():
    x = np.ones((8, 8), np.float32)
    desc = dn.MemoryDesc(x.shape)
    primitive = dn.Matmul(desc, desc)
    calls = {
        "matmul": lambda: dn.matmul(x, x),
        "relu": lambda: dn.relu(x),
        "add": lambda: dn.add(x, x),
        "Matmul": lambda: primitive(x, x),
    }
    theirs, *ours = best(lambda: np.matmul(x, x), *calls.values())
    return {
        f"cached 8×8 `{name}`, over NumPy's 8×8 matmul": f"{t / theirs:.2f} ({t * 1e6:.2f} µs)"
        for name, t in zip(calls, ours)
    }


def taking_turns():
    results = {}
    for size in (256, 1024):
        x = np.ones((size, size), np.float32)
        ours = min(seconds_a_call(lambda x=x: dn.matmul(x, x), 0.5) for _ in range(2))
        theirs, both = best(lambda x=x: x @ x, lambda x=x: (x @ x, dn.matmul(x, x)))
        name = f"taking turns with a NumPy {size}² matmul, over the two alone"
        results[name] = f"{both / (ours + theirs):.2f}"
    return results


def share_of_peak():
    """The peak is that of a product small enough to stay in one core's cache, times the cores."""

    def gflops(m, k, n, weights=lambda w: w):
        x, w = dn.astype(np.ones((m, k)), "f32"), weights(np.ones((k, n), np.float32))
        return 2e-9 * m * k * n / best(lambda: dn.matmul(x, w))[0]

    with dn.threads(1):
        peak = gflops(96, 512, 256, dn.pack)
    peak *= dn.get_num_threads()
    large = gflops(2048, 2048, 2048)
    return {"f32 2048² matmul, share of peak": f"{large / peak:.0%} ({large:.0f} GFLOP/s)"}


def extra_memory():
    x = np.ones((2048, 2048), np.float32)
    most = 0
    for call in (lambda: dn.matmul(x, x), lambda: dn.gelu(x), lambda: dn.add(x, x[0])):
        dn.cache_clear()
        tracemalloc.start()
        call()
        most = max(most, tracemalloc.get_traced_memory()[1] - x.nbytes)
        tracemalloc.stop()
    return {"memory beyond the output, 2048² matmul, gelu or add": f"{most / 1e6:.2f} MB"}


def import_time():
    code = "import numpy, ml_dtypes, time; t = time.time(); import dnnlpy; print(time.time() - t)"
    with tempfile.TemporaryDirectory() as bytecode:  # the first run fills it
        env = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        runs = (subprocess.check_output([sys.executable, "-c", code], env=env) for _ in range(7))
        times = list(map(float, runs))
    return {"`import dnnlpy`, after NumPy and ml_dtypes": f"{min(times) * 1e3:.0f} ms"}


def recording():
    """A whole cached call on a few elements. What `freeze` saves of that is the recording."""
    x = np.ones(8, np.float32)

    def chain(x, count):
        for _ in range(count // 2):
            x = dn.relu(x) * 0.5
        return x

    results = {}
    for count in (10, 100, 1000):
        calls = (partial(decorate(chain), x, count) for decorate in (dn.fuse, dn.freeze))
        fused, frozen = best(*calls) / count * 1e6
        name = f"a fused call of {count:,} operations, for each"
        results[name] = f"{fused:.2f} µs, of which {fused - frozen:.2f} is recording"
    return results


def new_row_counts():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((200, 384), np.float32)
    up, down = (dn.pack(rng.standard_normal(s) / 30) for s in [(384, 1536), (1536, 384)])
    inner, outer = np.ones(1536, np.float32), np.ones(384, np.float32)
    block = dn.freeze(lambda x: dn.layer_norm(dn.gelu(x @ up + inner) @ down + outer + x))
    counts = rng.permutation(200) + 1

    def seconds_a_pass():
        start = time.perf_counter()
        for rows in counts:
            block(x[:rows])
        return time.perf_counter() - start

    passes = [(dn.cache_clear(), seconds_a_pass(), seconds_a_pass())[1:] for _ in range(5)]
    first, second = np.min(passes, 0)
    name = "a frozen feed-forward block on 200 row counts, first pass over second"
    return {name: f"{first / second:.2f} ({first * 1e3:.0f} and {second * 1e3:.0f} ms)"}


def measure_all():
    results = {}
    for measure in (
        small_calls,
        taking_turns,
        share_of_peak,
        extra_memory,
        import_time,
        recording,
        new_row_counts,
    ):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            found = pool.apply(measure)
        print(*(f"{name}: {value}" for name, value in found.items()), sep="\n", flush=True)
        results |= found
    return results
