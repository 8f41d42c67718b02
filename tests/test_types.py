"""A type checker accepts right calls, and refuses each wrong one."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import dnnlpy as dn

RIGHT = """
from typing import Any

import numpy as np

import dnnlpy as dn

class Tensor:
    def __dlpack__(self, stream: Any = None) -> Any: ...

x, desc = np.ones((2, 2), np.float32), dn.MemoryDesc((2, 2), np.float32)
q, packed, filters = dn.quantize(x, "u8"), dn.Packed(x), dn.PackedFilters(x)
dn.gelu(x, "tanh", out=x)
dn.relu([[1.0, 2.0]]), dn.relu(Tensor(), out=Tensor()), dn.relu(np.float32(1))
dn.add(x, 1), dn.multiply(0.5, x), dn.where(x > 0, x, 0), dn.clip(x, None, 1)
x @ dn.pack(x), x @ packed, dn.pack(q, np.int8, activations=np.int16)
dn.matmul(q, packed, 1.0, [dn.post.add(x), dn.post.binary("power", 2)], dn.bfloat16)
dn.conv(x, dn.pack(x), padding="same"), dn.conv(q, filters, padding=[(1, 2), 0])
dn.resize(x, (2, 2), "linear"), dn.max_pool(x, 2, padding=1), dn.astype(x, x.dtype)
dn.concatenate([x, Tensor()]), dn.sum(x, (0, 1)), dn.reference.matmul(q, x)
attr = dn.Attr(post_ops=[dn.post.add(desc), dn.post.eltwise("swish")], fpmath="bf16")
dn.Matmul(desc, desc, attr=attr)(x, dn.Memory(desc), post_args=[x], out=dn.Memory(desc))
dn.Binary("select", desc, desc)
""".splitlines()
WRONG = """\
dn.gelu(x, "tahn")
dn.relu("text")
dn.relu(q)
dn.relu(x, out=[0.0])
dn.add(x, None)
dn.sum({1: 2})
dn.resize(x, (2, 2), "cubic")
dn.max_pool(x, 2, padding="full")
dn.astype(x, 32)
dn.matmul(packed, x)
dn.matmul(x, filters)
dn.conv(x, packed)
dn.post.eltwise("tahn")
dn.post.add("text")
dn.Attr(fpmath="fast")
dn.Eltwise("tahn", desc)
dn.Softmax(desc)("text")
""".splitlines()


def test_mypy_refuses_just_the_wrong_calls(tmp_path):
    pytest.importorskip("mypy")
    lines, root = RIGHT + WRONG, Path(dn.__file__).parents[1]
    (script := tmp_path / "calls.py").write_text("\n".join(lines))
    # From the root, mypy finds the package, and the cache of the project's own run.
    command = [sys.executable, "-m", "mypy", str(script)]
    run = subprocess.run(command, cwd=root, capture_output=True, text=True)
    numbers = sorted({int(n) for n in re.findall(r"calls\.py:(\d+): error", run.stdout)})
    assert [lines[n - 1] for n in numbers] == WRONG, run.stdout + run.stderr
