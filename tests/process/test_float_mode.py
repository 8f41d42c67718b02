"""The caller's floating-point mode reaches every thread, and its flags stay as they were."""

import pytest
from processes import PRELUDE, output_of

MXCSR = """
import ctypes, warnings
libm = ctypes.CDLL("libm.so.6")
FLUSH, OVERFLOW, FLAGS = 0x8040, 8, 63

def mxcsr(keep=None, add=0):
    state = (ctypes.c_uint32 * 8)()
    libm.fegetenv(state)
    if keep is not None:
        state[7] = state[7] & keep | add
        libm.fesetenv(state)
    return state[7]

tiny = np.full(1 << 20, 1e-40, np.float32)
"""


def run(code):
    return output_of(code, prelude=PRELUDE + MXCSR)


CALLS = {
    "lanes": "dn.add(tiny, tiny)",
    "a threaded kernel": "dn.matmul(tiny.reshape(1024, -1)[:8], eye)",
    "a cached scalar": "dn.add(tiny * 0, 2e-40)",
    "a cached plan": "dn.leaky_relu(tiny * 0 - 1, -2e-40)",
}


@pytest.mark.parametrize("first", ["flushing", "keeping"])
@pytest.mark.parametrize("name", CALLS)
def test_every_thread_computes_in_the_callers_mode(name, first):
    code = f"""
        eye, found = np.eye(1024, dtype=np.float32) * 2, {{}}
        dn.set_num_threads(4)
        for mode in ["{first}", "flushing", "keeping"]:
            mxcsr(~FLUSH, FLUSH * (mode == "flushing"))
            bits = {CALLS[name]}.view(np.int32) & 0x7FFFFFFF
            found[mode] = int(bits.min()) > 0, int(bits.max()) > 0
        print(found["flushing"], found["keeping"])
    """
    assert run(code) == "(False, False) (True, True)"


def test_the_callers_flags_are_as_they_were():
    code = """
        warnings.simplefilter("ignore")
        huge, nan = np.full(1 << 18, 3e38, np.float32), np.full(9, np.nan, np.float32)
        wide = np.full(3, 1e308)
        calls = [
            lambda: dn.add(huge, huge), lambda: dn.add(huge[:4], huge[:4]), lambda: dn.relu(nan),
            lambda: dn.gelu(huge), lambda: dn.log(nan), lambda: dn.add(wide, wide),
            lambda: dn.softmax(a), lambda: dn.multiply(a, 1e300), lambda: dn.add(a, 0.0),
        ]
        for index, call in enumerate(calls):
            for flags in (0, OVERFLOW | 1, 0):
                mxcsr(~FLAGS, flags)
                call()
                assert mxcsr() & 29 == flags, (index, flags, mxcsr())
        with np.errstate(all="raise"):
            print(np.frompyfunc(lambda _: dn.add(huge, huge)[0], 1, 1)([0]))
    """
    assert "inf" in run(code)
