"""Print each function's float32 error against the float64 reference, for docs/numerics.md."""

import numpy as np

import dnnlpy as dn

UNARY = "elu exp gelu hardsigmoid hardswish log log_sigmoid mish sigmoid silu softplus tanh"
rng = np.random.default_rng(0)
x = rng.uniform(-20, 20, (1000, 1000)).astype(np.float32)
a, b = rng.standard_normal((2, 1000, 1000), np.float32)
calls = {name: (name, np.exp(x) if name == "log" else x) for name in UNARY.split()}
calls['gelu, "tanh"'] = ("gelu", x, "tanh")
calls |= {name: (name, x) for name in ("softmax", "log_softmax", "layer_norm")}
calls["matmul, K = 1000"] = ("matmul", a, b / np.float32(1000**0.5))

print("| function | relative, where the result is above 1 | absolute, elsewhere |")
print("| --- | ---: | ---: |")
for title, (name, *arguments) in sorted(calls.items()):
    expected = getattr(dn.reference, name)(*arguments)
    error, large = np.abs(getattr(dn, name)(*arguments) - expected), np.abs(expected) > 1
    parts = (error[large] / np.abs(expected[large]), error[~large])
    cells = [(f"{part.max():.0e}" if part.any() else "0") if part.size else "" for part in parts]
    print(f"| {title} | {' | '.join(cells)} |")
