"""Python threads, and every way to set the number of OpenMP threads."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from processes import output_of, python

import dnnlpy as dn

needs_two = pytest.mark.skipif(dn.get_num_threads() < 2, reason="needs two threads")


def planned_threads():
    x = np.ones((256, 256), np.float32)
    return max(map(int, re.findall(r"(\d+) thread", dn.explain(dn.matmul, x, x))))


@pytest.mark.parametrize("rows", [4, 200])
@pytest.mark.parametrize("kind", ["matmul", "bfloat16", "int8", "softmax", "relu"])
def test_eight_threads_share_one_plan(kind, rows, randn):
    w = randn(300, 260)
    w = dn.pack(w, kind) if kind in ("bfloat16", "int8") else w
    call = getattr(dn, kind) if kind in ("softmax", "relu") else lambda x: dn.matmul(x, w)
    inputs = [randn(rows, 300) for _ in range(8)]
    inputs[3][-1, -1] = np.nan  # one caller takes the careful plan
    alone = [call(x) for x in inputs]

    def agrees(x, expected):
        return all(np.array_equal(call(x), expected, equal_nan=True) for _ in range(15))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(agrees, inputs, alone))


def test_the_cache_may_be_cleared_under_running_calls():
    code = """
        sys.setswitchinterval(1e-5)
        def work():
            for _ in range(30):
                compute()
                assert dn.relu(a[0]).min() == 0
        workers = [threading.Thread(target=work) for _ in range(3)]
        for worker in workers: worker.start()
        while any(worker.is_alive() for worker in workers):
            dn.cache_clear()
            workers[0].join(0.001)
        print("done")
    """
    assert output_of(code) == "done"


def test_a_kernel_releases_the_gil():
    # With no forced switches, the main thread runs again only if the worker lets go of the GIL.
    code = """
        x = np.ones((512, 512), np.float32)
        out, seen, finished = x.copy(), [], []
        dn.matmul(x, x, out=out)
        sys.setswitchinterval(1000)
        def work():
            for _ in range(500):
                if not seen: dn.matmul(x, x, out=out)
            finished.append(True)
        threading.Thread(target=work).start()
        seen.append(not finished)
        print(seen)
    """
    assert output_of(code) == "[True]"


@pytest.mark.parametrize(
    "name, value, count",
    [
        ("OMP_THREAD_LIMIT", "1", 1),
        ("OMP_MAX_ACTIVE_LEVELS", "0", 1),
        ("OMP_NUM_THREADS", "1", 1),
        ("OMP_NUM_THREADS", "3", 3),
        ("OMP_DYNAMIC", "true", None),
    ],
)
def test_openmp_settings_are_obeyed_and_leave_nothing_unwritten(name, value, count):
    code = """
        compute()
        print(dn.info().threads)
        with dn.threads(5):
            compute()
    """
    assert int(output_of(code, env={name: value})) == (count or len(os.sched_getaffinity(0)))


PIN = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"


def test_affinity_before_import():
    assert output_of("import dnnlpy; print(dnnlpy.get_num_threads())", prelude=PIN) == "1"


def test_affinity_after_computing():
    assert output_of(f"compute()\n{PIN}compute(); print(dn.get_num_threads())") == "1"


@needs_two
def test_threadpoolctl_wins_and_is_not_disturbed():
    before = threadpoolctl.threadpool_info()
    with dn.threads(2):
        assert planned_threads() == 2
        with threadpoolctl.threadpool_limits(1):
            assert planned_threads() == dn.get_num_threads() == 1
        assert planned_threads() == 2
    with dn.threads(1):
        planned_threads()
    assert threadpoolctl.threadpool_info() == before


@needs_two
def test_set_num_threads_is_for_the_process_and_threads_for_one_thread():
    default = dn.get_num_threads()
    with ThreadPoolExecutor(1) as other:
        dn.set_num_threads(1)
        try:
            assert planned_threads() == other.submit(planned_threads).result() == 1
            with dn.threads(2):
                assert (planned_threads(), other.submit(planned_threads).result()) == (2, 1)
                with pytest.raises(KeyError), dn.threads(1):
                    raise KeyError
                assert dn.get_num_threads() == 2
            assert dn.get_num_threads() == 1
        finally:
            dn.set_num_threads(None)
    assert dn.get_num_threads() == default


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", 10**6])
def test_a_bad_thread_count_changes_nothing(count):
    before = dn.get_num_threads()
    with pytest.raises(dn.InvalidArgumentsError, match="thread count"):
        dn.set_num_threads(count)
    with pytest.raises(dn.InvalidArgumentsError, match="thread count"), dn.threads(count):
        pass
    assert dn.get_num_threads() == before


def test_small_work_starts_no_thread():
    code = """
        import dnnlpy as dn, numpy as np, os
        before, x = len(os.listdir("/proc/self/task")), np.ones((8, 8), np.float32)
        dn.relu(x), dn.matmul(x, x), dn.add(x, x[0]), dn.softmax(x), dn.layer_norm(x)
        dn.transpose(x), x @ dn.pack(x), x @ dn.pack(x, "int8"), dn.quantize(x)
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert output_of(code, prelude="") == "0"


@pytest.mark.parametrize(
    "env, spins",
    [
        ({}, range(1, 10_001)),
        ({"GOMP_SPINCOUNT": "77777"}, [77777]),
        ({"OMP_WAIT_POLICY": "passive"}, [0]),
        ({"OMP_WAIT_POLICY": "active"}, range(10**9, 10**12)),
    ],
)
def test_the_users_wait_settings_win_and_the_environment_is_unchanged(env, spins):
    code = "import os; old = dict(os.environ); import dnnlpy; assert old == dict(os.environ)"
    done = python("-c", code, env={"OMP_DISPLAY_ENV": "verbose", **env})
    assert done.returncode == 0, done.stderr
    assert int(re.search(r"GOMP_SPINCOUNT = '(\d+)'", done.stderr)[1]) in spins


def test_threads_that_plan_at_once_do_not_deadlock():
    code = """
import threading, numpy as np, dnnlpy as dn
def by_numpy():
    for n in range(150): dn.relu(np.ones((300, 1000 + n), np.float16))
def by_onednn():
    for n in range(600): dn.matmul(np.ones((n + 1, 64), "f"), np.ones((64, 33), "f"))
threads = [threading.Thread(target=work) for work in (by_numpy, by_onednn)]
for action in (threading.Thread.start, threading.Thread.join):
    for thread in threads: action(thread)
"""
    assert python("-c", code).returncode == 0


def test_brief_work_is_right_with_and_without_its_team(randn):
    """After a pause, the caller takes every lane."""
    x, w = randn(160, 128), randn(128, 64)
    with dn.threads(3):
        for pause in (0, 0, 0.002, 0.002, 0, 0):
            time.sleep(pause)
            dn.testing.assert_close(dn.matmul(x, w), x.astype(float) @ w, atol=1e-4)
