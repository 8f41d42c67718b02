"""Each engine's ways to compute a case. Where there are several, the fastest counts."""

import os
from pathlib import Path

import numpy as np
from cases import DTYPES


def has_instructions(flag):
    return (
        flag in Path("/proc/cpuinfo").read_text() and os.environ.get("ONEDNN_MAX_CPU_ISA") != "AVX2"
    )


def as_peers_run(case):
    """The case in float32, if a peer would only emulate its bf16 arithmetic on this CPU."""
    is_arithmetic = case.precision == "bf16" and getattr(case, "operation", "") != "astype"
    return (
        case._replace(precision="f32")
        if is_arithmetic and not has_instructions("avx512_bf16")
        else case
    )


def numpy_ways(case, threads):
    from scipy import special

    case = as_peers_run(case)
    x, *rest = operands = case.operands()
    if (case.operation, case.precision) == ("matmul", "int8") and not has_instructions(
        "avx512_vnni"
    ):
        return [lambda: (x.astype(np.float32) @ rest[0].astype(np.float32)).astype(np.int32)]
    if case.precision != "f32" and case.operation != "astype":
        return []  # NumPy has no fast arithmetic at this precision

    def gelu(x):
        y = special.ndtr(x)
        y *= x
        return y

    def layer(x, weights, bias, residual):
        y = x @ weights
        y += bias
        y = gelu(y)
        y += residual
        return y

    def softmax(x):
        y = x - x.max(case.option, keepdims=True)
        np.exp(y, out=y)
        y /= y.sum(case.option, keepdims=True)
        return y

    def layer_norm(x, scale, shift):
        y = x - x.mean(-1, keepdims=True)
        y *= 1 / np.sqrt(np.vecdot(y, y)[..., None] / x.shape[-1] + 1e-5)
        y *= scale
        y += shift
        return y

    function = {
        "relu": lambda x: np.maximum(x, 0),
        "sigmoid": special.expit,
        "transpose": lambda x: x.transpose(case.option).copy(),
        "astype": lambda x: x.astype(DTYPES[case.option]),
        "chain": lambda x: np.tanh(x * 0.5 + 1) * x - 2,
        **{f.__name__: f for f in (gelu, layer, softmax, layer_norm)},
    }.get(case.operation) or getattr(np, case.operation)
    ways = [lambda: function(*operands)]
    if case.operation == "matmul" and x.ndim > rest[0].ndim:
        ways.append(lambda: (x.reshape(-1, x.shape[-1]) @ rest[0]).reshape(*x.shape[:-1], -1))
    return ways


def torch_ways(case, threads):
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    case = as_peers_run(case)
    if (case.operation, case.precision) == ("matmul", "int8") and not has_instructions(
        "avx512_vnni"
    ):
        return "emulated"
    types = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
    operands = [
        torch.from_numpy(x.astype(np.float32)).bfloat16()
        if x.dtype == DTYPES["bf16"]
        else torch.from_numpy(x)
        for x in case.operands()
    ]
    if case.operation == "layer":
        x, weights, bias, residual = (t.to(types.get(case.precision, t.dtype)) for t in operands)
        linear = torch.nn.Linear(*weights.shape, dtype=x.dtype)
        linear.weight.data, linear.bias.data = weights.T.contiguous(), bias
        products = [linear, lambda x: torch.addmm(bias, x, weights)]
        if case.precision == "int8":
            products = [torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(linear))[0]]
        return [lambda f=f: functional.gelu(f(x)).add_(residual) for f in products]
    function = {
        "matmul": torch._int_mm if case.precision == "int8" else torch.matmul,
        "gelu": functional.gelu,
        "softmax": lambda x: torch.softmax(x, case.option),
        "layer_norm": lambda x, *affine: functional.layer_norm(x, x.shape[-1:], *affine),
        "transpose": lambda x: x.permute(case.option).contiguous(),
        "astype": lambda x: x.to(types[case.option]),
        "chain": lambda x: torch.tanh(x * 0.5 + 1) * x - 2,
    }.get(case.operation) or getattr(torch, case.operation)
    return [lambda: function(*operands)]


def onnx_session(model, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnxruntime_ways(case, threads):
    from onnx import helper, numpy_helper

    if "bf16" in (case.precision, case.option):
        return []  # its CPU provider has no such kernels, or NumPy binding
    feeds, constants = dict(zip("abcd", case.operands())), {}
    node = helper.make_node
    if case.operation == "layer":
        constants = {name: feeds.pop(name) for name in "bc"}
        nodes = [node("MatMul", "ab", "p"), node("Add", "pc", "q")]
        if case.precision == "int8":
            scale = np.abs(constants["b"]).max(0) / 127
            constants |= {"b": np.rint(constants["b"] / scale).astype(np.int8), "s": scale}
            inputs = ["a", "b", "s", "", "c"]
            nodes = [node("DynamicQuantizeMatMul", inputs, "q", domain="com.microsoft")]
        nodes += [node("Gelu", "q", "r"), node("Add", "rd", "y")]
    elif case.operation == "chain":
        constants = {name: np.float32(v) for name, v in zip("hot", (0.5, 1, 2))}
        steps = [("Mul", "ah", "p"), ("Add", "po", "q"), ("Tanh", "q", "r"), ("Mul", "ra", "s")]
        nodes = [node(*step) for step in (*steps, ("Sub", "st", "y"))]
    elif case.operation == "matmul" and case.option:
        flips = {f"trans{name.upper()}": int(name + ".T" in case.option) for name in feeds}
        feeds = {name: x if x.flags.c_contiguous else x.T for name, x in feeds.items()}
        nodes = [node("Gemm", "ab", "y", **flips)]
    else:
        target = np.dtype(DTYPES.get(case.option, np.float32))
        kind, attributes = {
            "matmul": ("MatMulInteger" if case.precision == "int8" else "MatMul", {}),
            "subtract": ("Sub", {}),
            "multiply": ("Mul", {}),
            "softmax": ("Softmax", {"axis": case.option}),
            "layer_norm": ("LayerNormalization", {}),
            "transpose": ("Transpose", {"perm": case.option}),
            "astype": ("Cast", {"to": helper.np_dtype_to_tensor_dtype(target)}),
        }.get(case.operation, (case.operation.capitalize(), {}))
        nodes = [node(kind, list(feeds), "y", **attributes)]
    graph = helper.make_graph(
        nodes,
        case.operation,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()],
    )
    versions = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=versions, ir_version=9)
    session = onnx_session(model.SerializeToString(), threads)
    return [lambda: session.run(None, feeds)[0]]


def function_call(module, case):
    """The case through dnnlpy's functions, or the reference's."""
    import dnnlpy as dn

    x, *rest = operands = case.operands()
    if case.operation == "layer":
        weights, bias, residual = module.pack(rest[0], case.precision), *rest[1:]
        x = x.astype(DTYPES["bf16"]) if case.precision == "bf16" else x
        return lambda: module.matmul(x, weights, bias, [dn.post.gelu(), dn.post.add(residual)])
    if case.operation == "chain":
        decorate = getattr(dn, case.option) if module is dn else lambda function: function
        chain = decorate(lambda x: np.tanh(x * 0.5 + 1) * x - 2)
        return lambda: chain(x)
    if case.option is not None and case.operation != "matmul":
        operands.append(case.option)
    function = getattr(module, case.operation)
    return lambda: function(*operands)


def dnnlpy_ways(case, threads):
    import dnnlpy as dn

    dn.set_num_threads(threads)
    return [function_call(dn, case)]


def object_ways(case, threads):
    import dnnlpy as dn

    dn.set_num_threads(threads)
    x, *rest = operands = case.operands()
    if case.operation == "chain" or (case.operation, case.precision) == ("layer", "int8"):
        return []  # these are more than one primitive
    if (
        case.precision == "bf16"
        and case.operation != "astype"
        and "bfloat16" not in dn.info().fast_dtypes
    ):
        return []  # oneDNN has no such primitive here
    if case.operation == "layer":
        x = x.astype(DTYPES[case.precision])
        weights, bias, residual = (dn.Memory.from_numpy(np.atleast_2d(v)) for v in rest)
        primitive = dn.Matmul(
            dn.Memory.from_numpy(x).desc,
            dn.MemoryDesc(weights.desc.shape, x.dtype, "any"),
            bias=bias.desc,
            attr=dn.Attr(post_ops=[dn.post.gelu(), dn.post.add(residual.desc)]),
        )
        weights = weights.reorder(primitive.weights_desc)
        return [lambda: primitive(x, weights, bias, post_args=[residual])]
    if case.operation == "transpose":
        operands = [x.transpose(case.option)]
    elif case.operation == "matmul" and x.ndim > rest[0].ndim:
        operands[1] = rest[0][None]
    src, *others = descs = [dn.Memory.from_numpy(operand).desc for operand in operands]
    primitive = {
        "matmul": lambda: dn.Matmul(*descs),
        "softmax": lambda: dn.Softmax(src, axis=case.option),
        "layer_norm": lambda: dn.LayerNorm(src),
        "transpose": lambda: dn.Reorder(src, dn.MemoryDesc(src.shape)),
        "astype": lambda: dn.Reorder(src, dn.MemoryDesc(src.shape, case.option)),
    }.get(case.operation, lambda: (dn.Binary if others else dn.Eltwise)(case.operation, *descs))()
    return [lambda: primitive(*operands)]


ENGINES = {
    "dnnlpy": dnnlpy_ways,
    "objects": object_ways,
    "NumPy": numpy_ways,
    "PyTorch": torch_ways,
    "ONNX Runtime": onnxruntime_ways,
}
