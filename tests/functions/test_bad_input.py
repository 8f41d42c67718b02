"""Bad input gets a dn.Error that names the operand and the cause, and changes nothing."""

import numpy as np
import pytest
from processes import output_of

import dnnlpy as dn

x, w = np.ones((2, 3), np.float32), np.ones((3, 3), np.float32)
q = dn.Quantized(np.ones((3, 3), np.int8), 1.0)

# Each call gets a (2, 3) output.
BAD = [
    (r"a has shape \(2, 3\).*K is 3.*2", lambda o: dn.matmul(x, x, out=o)),
    ("K is 2.*3", lambda o: dn.matmul(x.T, dn.pack(w), out=o)),
    ("batch axes", lambda o: dn.matmul([x, x], [w, w, w], out=o)),
    ("scalar is no matrix", lambda o: dn.matmul(x, 2.0, out=o)),
    (r"bias has shape \(2,\)", lambda o: dn.matmul(x, w, x[:, 0], out=o)),
    ("bias is complex", lambda o: dn.matmul(x, w, 1j, out=o)),
    (r"a of shape \(2, 3\) and b of shape \(3, 3\)", lambda o: dn.add(x, w, out=o)),
    (r"scale has shape \(2,\)", lambda o: dn.layer_norm(x, x[:, 0], out=o)),
    ("eps must be", lambda o: dn.layer_norm(x, eps=-1, out=o)),
    ("axis 2 is out of range", lambda o: dn.softmax(x, 2, out=o)),
    ("axis must be an integer", lambda o: dn.softmax(x, None, out=o)),
    (r"axes \(0, 0\)", lambda o: dn.transpose(x, (0, 0), out=o)),
    ("axes", lambda o: dn.transpose(x, (0, 2**70), out=o)),
    (r"out has shape \(2, 3\).*\(3, 3\)", lambda o: dn.relu(w, out=o)),
    ("out is read-only", lambda o: dn.relu(x, out=np.broadcast_to(o, o.shape))),
    ("out", lambda o: dn.relu(x, out=np.lib.stride_tricks.as_strided(o, strides=(0, 4)))),
    ("out is int32", lambda o: dn.relu(x, out=o.view(np.int32))),
    ("out must be an array", lambda o: dn.relu(x, out=o.tolist())),
    ("out is a masked array", lambda o: dn.relu(x, out=np.ma.array(o))),
    ("x has dtype object", lambda o: dn.relu(x.astype(object), out=o)),
    ("x has dtype object", lambda o: dn.transpose(x.T.astype(object), out=o)),
    ("b has dtype object", lambda o: dn.add(x, None, out=o)),
    ("b has dtype <U", lambda o: dn.matmul(x, w.astype(str), out=o)),
    ("a is a masked array", lambda o: dn.add(np.ma.array(x), 1, out=o)),
    ("x cannot be read", lambda o: dn.relu([[1], [2, 3]], out=o)),
    ("scalar.*does not fit", lambda o: dn.add(x, 10**400, out=o)),
    ("dequantize", lambda o: dn.relu(q, out=o)),
    ("unknown dtype 'f33'", lambda o: dn.matmul(x, w, dtype="f33", out=o)),
    ("dtype", lambda o: dn.matmul(x, w, dtype=object)),
    ("dtype", lambda o: dn.matmul(x, w, dtype="U3")),
    ("dtype.*does not hold numbers", lambda o: dn.astype(x, str, out=o)),
    ("'nChw8c'", lambda o: dn.convert_layout(x, "nc", "nChw8c", out=o)),
    ("different axes", lambda o: dn.convert_layout(x, "nc", "hw", out=o)),
    ("unknown algorithm 'rleu'", lambda o: dn.post.eltwise("rleu")),
    ("approximate", lambda o: dn.gelu(x, "fast", out=o)),
    ("approximate", lambda o: dn.gelu(x, o)),
    ("must be a real number", lambda o: dn.leaky_relu(x, "0.1", out=o)),
    ("must not be 0", lambda o: dn.softplus(x, 0, out=o)),
    (r"post_ops\[0\] is 'relu'", lambda o: dn.matmul(x, w, post_ops="relu", out=o)),
    (r"post_ops\[0\]", lambda o: dn.matmul(x, w, post_ops=[dn.post.relu], out=o)),
    (r"post_ops\[0\]", lambda o: dn.matmul(x, w, None, o)),
    (r"post_ops\[0\] has shape", lambda o: dn.matmul(x, w, post_ops=[dn.post.add(w)], out=o)),
    (r"post_ops\[0\] has dtype", lambda o: dn.matmul(x, w, post_ops=[dn.post.add("1")], out=o)),
    ("out must be given", lambda o: dn.matmul(x, w, post_ops=[dn.post.accumulate()])),
    ("needs out_scale", lambda o: dn.matmul(q, q, out_scale=1)),
    ("out_scale must be positive", lambda o: dn.matmul(q, q, dtype="u8", out_scale=0)),
    ("out_scale", lambda o: dn.matmul(q, q, dtype="s8", out_scale=[[1], [1, 2]])),
    (r"\(K, N\) matrix", lambda o: dn.pack(x[0])),
    ("pack: dtype", lambda o: dn.pack(w, np.float64)),
    ("float64", lambda o: dn.matmul(x.astype(float), dn.pack(w))),
    ("(?i)pack", lambda o: dn.matmul(dn.pack(w), w)),
    ("values must be int8 or uint8", lambda o: dn.Quantized(x, 1)),
    ("scale must be positive", lambda o: dn.Quantized(q.values, np.nan)),
    ("scale", lambda o: dn.Quantized(q.values, 1 + 1j)),
    ("scale has shape", lambda o: dn.Quantized(q.values, [1, 2], axis=0)),
    ("zero_point must be integers", lambda o: dn.Quantized(q.values, 1, 128)),
    ("must be a Quantized", lambda o: dn.dequantize(x, out=o)),
]


@pytest.mark.parametrize("message, call", BAD, ids=[message for message, _ in BAD])
def test_invalid_arguments(message, call):
    out = np.full((2, 3), 7, np.float32)
    for _ in range(2):  # a failure leaves nothing in the cache
        with pytest.raises(dn.InvalidArgumentsError, match=message):
            call(out)
    assert (out == 7).all() and (x == 1).all() and (w == 1).all()


@pytest.mark.parametrize(
    "error, builtin",
    [
        (dn.InvalidArgumentsError, ValueError),
        (dn.InvalidTypeError, TypeError),
        (dn.UnimplementedError, NotImplementedError),
        (dn.OutOfMemoryError, MemoryError),
    ],
)
def test_errors_are_also_the_builtins(error, builtin):
    assert issubclass(error, dn.Error) and issubclass(error, builtin)


@pytest.mark.parametrize(
    "calls",
    [
        "dn.add(ones(2**40, 1), ones(2**40))",
        "dn.matmul(ones(2**40, 1), ones(1, 2**40))",
        "dn.add(ones(2**22, 1), ones(2**22)) | dn.matmul(ones(2**22, 2), ones(2, 2**22))",
        "dn.relu(vast) | dn.softmax(vast) | dn.transpose(vast) | dn.astype(vast, 'f8')",
        "dn.pack(vast)",
        "dn.pack(vast, 'bf16')",
    ],
)
def test_a_result_beyond_memory_is_refused_at_once(calls):
    code = f"""
        import resource
        compute()
        with open("/proc/self/statm") as statm:
            limit = int(statm.read().split()[0]) * resource.getpagesize() + 2**30
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        ones = lambda *shape: np.broadcast_to(np.float32(1), shape)
        vast = ones(2**22, 2**22)
        for call in {calls!r}.split("|"):
            try:
                eval(call)
            except dn.OutOfMemoryError as error:
                print("refused", error)
        compute()
    """
    assert output_of(code, timeout=20).count("refused") == len(calls.split("|"))
