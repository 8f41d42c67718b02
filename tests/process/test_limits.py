"""What the process holds and starts: threads, memory and plans."""

import numpy as np
import pytest
from processes import PRELUDE, output_of

import dnnlpy as dn

MEASURES = """
def rss():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

def peak():
    with open("/proc/self/status") as status:
        return int(status.read().split("VmHWM:")[1].split()[0]) / 1024
"""


def run(code, **options):
    return output_of(code, prelude=PRELUDE + MEASURES, timeout=200, **options)


@pytest.mark.parametrize("threads", [8, 56])
def test_warm_calls_start_no_thread(threads):
    code = f"""
        dn.set_num_threads({threads})
        x, large = (rng.standard_normal(shape, np.float32) for shape in [(64, 384), 1 << 21])
        up, down = rng.standard_normal((384, 1536)) / 20, rng.standard_normal((1536, 384)) / 40
        seen = []
        for dtype in ("f32", "int8"):
            w1, w2 = dn.pack(up, dtype), dn.pack(down, dtype)
            block = lambda x: dn.layer_norm(dn.gelu(x @ w1) @ w2 + x)
            for _ in range(3):
                for call in (block, dn.fuse(block), dn.softmax, lambda x: dn.matmul(x, x.T)):
                    call(x), call(x[:9]), dn.relu(large), dn.relu(large[:200_000])
                    seen.append(set(os.listdir("/proc/self/task")))
        print(len(set.union(*seen)))
    """
    assert int(run(code)) == threads


FAMILIES = """
def values(*shape):
    return rng.standard_normal(shape, np.float32)

def calls(size):
    image, rows, heads = values(1, 16, size, size), values(size * 6, 384), values(3, size * 4, 32)
    for x in (image, image.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)):
        for w in filters:
            yield "conv", lambda: dn.conv(x, w, padding=1)
        yield "depthwise", lambda: dn.conv(x, filters[0][:16, :1], groups=16)
        yield "conv_transpose", lambda: dn.conv_transpose(x, filters[0][:16], stride=2)
        yield "pools", lambda: (dn.max_pool(x, 3, 2), dn.avg_pool(x, 2), dn.avg_pool(x, size))
        yield "resize", lambda: (dn.resize(x, 70), dn.resize(x, 70, "linear"))
        yield "group_norm", lambda: dn.group_norm(x, 4)
    for q in (heads, heads[:, :1]):
        yield "attention", lambda: [dn.attention(q, heads, heads, causal=c) for c in (False, True)]
    for axis in (0, 1, None):
        yield "reductions", lambda: [f(rows, axis) for f in (dn.sum, dn.max, dn.var, dn.argmax)]
    for w in packs:
        yield "packs", lambda: (rows @ w, rows[:1] @ w, rows[:5] @ w)
    yield "others", lambda: (dn.rms_norm(rows), dn.where(rows > 0, rows, 1), dn.transpose(rows))

filters = [w := values(24, 16, 3, 3), dn.pack(w), dn.pack(w, "bf16"), dn.pack(w, "int8")]
packs = [dn.pack(values(384, 700), *how) for how in [(), ["bf16"], ["int8"], ["int8", "int16"]]]
"""


@pytest.mark.parametrize("threads", [8, 56])
def test_no_family_of_functions_starts_a_thread_when_warm(threads):
    code = f"""
dn.set_num_threads({threads})
{FAMILIES}
large = values(1 << 22)
dn.relu(large)
team, guilty = set(os.listdir("/proc/self/task")), set()
for size in (14, 40, 112):
    for name, call in calls(size):
        call(), call(), dn.relu(large)
        if not team >= (now := set(os.listdir("/proc/self/task"))):
            guilty.add((name, size))
        team = now
print(len(team), sorted(guilty))
"""
    assert run(code) == f"{threads} []"


QUOTAS = {
    "v2": ("0::/", {"cpu.max": "200000 100000"}, 2),
    "v2, a fraction": ("0::/", {"cpu.max": "50000 100000"}, 1),
    "v2, none": ("0::/", {"cpu.max": "max 100000"}, None),
    "v2, a parent's": (
        "0::/pod/box",
        {"pod/cpu.max": "250000 100000", "pod/box/cpu.max": "800000 100000"},
        3,
    ),
    "v1, the host's path": (
        "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1",
        {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
        4,
    ),
    "v1, none": ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
    "no files": ("0::/", {}, None),
}


@pytest.mark.parametrize("name", QUOTAS)
def test_the_quota_is_read_from_the_control_group(name, tmp_path):
    from dnnlpy._ffi.quota import cpu_quota

    groups, files, cpus = QUOTAS[name]
    files = {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert cpu_quota(tmp_path) == cpus


@pytest.mark.parametrize("env, default", [({}, 1), ({"OMP_NUM_THREADS": "3"}, 3)])
def test_the_default_obeys_the_quota(env, default):
    code = """
        import pathlib
        files, read = {"cgroup": "0::/", "cpu.max": "100000 100000"}, pathlib.Path.read_text
        pathlib.Path.read_text = lambda path, *a, **k: files.get(path.name) or read(path, *a, **k)
        import dnnlpy as dn
        print(dn.get_num_threads(), dn.set_num_threads(5), dn.get_num_threads())
    """
    assert output_of(code, prelude="", env=env) == f"{default} None 5"


@pytest.mark.parametrize("call", ["x[:n] @ packed", "dn.gelu(x[:n])", "dn.matmul(x[:n], x[:64])"])
def test_the_limit_bounds_what_is_really_held(call):
    code = f"""
        x = np.ones((3000, 64), np.float32)
        packed = dn.pack(x[:64])
        dn.set_cache_limit(16 << 20)
        n = 3000; {call}
        before = rss()
        for n in range(1, 1500): {call}
        print(rss() - before, dn.cache_info().nbytes >> 20)
    """
    grown, counted = map(float, run(code).split())
    assert counted <= 16 and grown < 16 + 8  # the descriptors and memos of planning are not counted


@pytest.mark.parametrize("nbytes", [-1, 1.5, "1GB"])
def test_a_bad_limit_changes_nothing(nbytes):
    with pytest.raises(dn.InvalidArgumentsError, match="nbytes"):
        dn.set_cache_limit(nbytes)
    assert dn.cache_info().max_bytes == 128 << 20


@pytest.mark.parametrize("steps", [8000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_memory_is_linear_in_the_steps_of_a_fused_function(steps):
    code = f"""
        def body(x):
            y = x
            for _ in range({steps}): y = y * 0.5 + x
            return y
        x, before = a[:4, :8].copy(), peak()
        dn.testing.assert_close(dn.fuse(body)(x), 2 * x)
        print(peak() - before)
    """
    assert float(run(code)) < 10 + steps * 0.003


def test_an_intermediate_that_cannot_fit_is_refused_at_once():
    code = """
        column, before = np.ones((1 << 20, 1), np.float32), peak()
        for decorate in (dn.fuse, dn.freeze):
            try:
                decorate(lambda a: (a + a.T)[:2, :2] * 2)(column)
            except dn.OutOfMemoryError:
                print(peak() - before < 40)
    """
    assert run(code) == "True\nTrue"


def test_a_plan_does_not_grow_with_its_tiles():
    sizes = []
    for rows in (1 << 6, 1 << 13):
        dn.cache_clear()
        dn.softplus(np.broadcast_to(np.float32(1), (rows, 1 << 12)))
        sizes.append(dn.cache_info().nbytes)
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("action", ["dn.cache_clear()", "dn.set_cache_limit(0)", "kept.clear()"])
def test_no_finalizer_can_swallow_an_interrupt(action):
    # A signal's handler runs at the next bytecode, so no finalizer may be written in Python.
    code = f"""
        def interrupt(frame, event, argument):
            global countdown
            countdown -= 1
            if not countdown:
                raise KeyboardInterrupt
        for turn in range(1, 60):
            dn.set_cache_limit(None)
            kept = [dn.freeze(lambda x: dn.relu(x) @ b)]
            kept[0](a[:2]), dn.gelu(a[:3]), dn.softmax(a[:4])
            countdown = turn
            try:
                sys.settrace(interrupt)
                {action}
                sys.settrace(None)
                assert countdown > 0, "an interrupt was lost"
            except KeyboardInterrupt:
                pass
        dn.cache_clear(), compute(), dn.cache_clear()
        print(dn.cache_info().nbytes)
    """
    assert run(code) == "0"


def test_a_dead_results_base_has_no_effect_on_later_results():
    x = np.ones(1 << 21, np.float32)
    dn.cache_clear()
    dn.relu(x).base.flags.writeable = False
    for _ in range(3):
        assert dn.relu(x).flags.writeable
