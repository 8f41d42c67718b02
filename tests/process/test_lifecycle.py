"""Fork, spawn and interpreter exit."""

import pytest
from processes import output_of


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_after_the_parent_has_computed(method):
    code = f"""
        import multiprocessing
        compute()
        jobs = [(a, b), (a[:150], b), (a, dn.pack(b)), (a, dn.pack(b, "int8"))]
        ours = [dn.matmul(*job) for job in jobs]
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            for actual, wanted in zip(pool.starmap(dn.matmul, jobs), ours):
                dn.testing.assert_close(actual, wanted)
        compute()
        print("done")
    """
    assert output_of(code) == "done"


def test_fork_while_another_thread_plans():
    code = """
        stop = threading.Event()
        def plan():
            while not stop.is_set():
                dn.cache_clear()
                dn.softmax(dn.matmul(a, dn.pack(b)))
        planner = threading.Thread(target=plan)
        planner.start()
        statuses = set()
        for rows in range(100, 112):
            compute()
            if not (pid := os.fork()):
                compute()
                dn.testing.assert_close(dn.relu(a[:rows] @ dn.pack(b)), expected[:rows])
                os._exit(0)
            statuses.add(os.waitpid(pid, 0)[1])
        stop.set()
        print(statuses)
    """
    assert output_of(code) == "{0}"


def test_exit_with_live_objects():
    code = """
        md = dn.MemoryDesc(a.shape, "f32")
        cycle = [dn.pack(b, "int8"), dn.Eltwise("relu", md), dn.Memory.from_numpy(a)]
        cycle.append(cycle)
        sys.kept = cycle
        compute()
        print("done")
    """
    assert output_of(code) == "done"


@pytest.mark.parametrize(
    "work",
    ["dn.matmul(big, big)", "dn.gelu(big[::2].T)", "dn.cache_clear(); big[:9] @ dn.pack(big)"],
)
def test_exit_with_a_busy_daemon_thread(work):
    code = f"""
        big, busy = np.ones((1200, 1200), np.float32), threading.Event()
        def work():
            while True:
                {work}
                busy.set()
        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        print(busy.wait())
    """
    assert output_of(code) == "True"


def test_calls_work_in_an_exit_handler():
    code = """
        import atexit
        x = np.ones((2000, 2000), np.float32)
        atexit.register(lambda: print(dn.power(x, x).min(), dn.astype(x, "f16").min(), compute()))
    """
    assert output_of(code) == "1.0 1.0 None"
