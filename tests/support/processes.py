"""Run Python in a fresh process, so that a crash or a hang fails one test."""

import os
import signal
import subprocess
import sys
import textwrap

PRELUDE = """
import os, sys, threading
import numpy as np
import dnnlpy as dn

rng = np.random.default_rng(0)
a, b = rng.standard_normal((200, 300), np.float32), rng.standard_normal((300, 260), np.float32)
expected = np.maximum(a.astype(float) @ b, 0)

def compute():
    out = np.full(expected.shape, np.nan, np.float32)
    dn.testing.assert_close(dn.matmul(a, b, post_ops=[dn.post.relu()], out=out), expected)
"""


def python(*arguments, env=None, cwd=None, timeout=60):
    """The finished process. It inherits no OpenMP settings, and its children end with it."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**inherited, "OPENBLAS_NUM_THREADS": "1", **(env or {})},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def output_of(code, prelude=PRELUDE, **options):
    """What the code prints. It must exit with status 0 and nothing on stderr."""
    done = python("-Wignore::DeprecationWarning", "-c", prelude + textwrap.dedent(code), **options)
    assert (done.returncode, done.stderr) == (0, ""), f"status {done.returncode}\n{done.stderr}"
    return done.stdout.strip()
