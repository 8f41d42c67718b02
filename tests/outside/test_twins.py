"""Every public function, post-op and primitive against NumPy, PyTorch or ONNX.

The product and dn.reference share formulas and argument handling, so both are judged here. Names
are found by introspection: tests/support/outside.py says how a new one gets its twin.
"""

import inspect

import numpy as np
import pytest
from outside import OUT_BEFORE, X, calls_of, expected_of, is_numerical, twin_of

import dnnlpy as dn

pytestmark = pytest.mark.neighbours
both = pytest.mark.parametrize("module", [dn, dn.reference], ids=["product", "reference"])


def makes_post_op(name, value):
    if name.startswith("_") or not inspect.isfunction(value):
        return False
    result = inspect.signature(value).return_annotation
    result = getattr(result, "__name__", result)
    return value.__module__.startswith("dnnlpy") and result in ("PostOp", "_empty")


PUBLIC = {name: getattr(dn, name) for name in dn.__all__}
FUNCTIONS = [name for name, v in PUBLIC.items() if callable(v) and not inspect.isclass(v)]
PRIMITIVES = [name for name, v in PUBLIC.items() if hasattr(v, "dst_desc")]
POST_OPS = [name for name, v in vars(dn.post).items() if makes_post_op(name, v)]


def parameters_of(function):
    found = inspect.signature(function).parameters
    return {name: p for name, p in found.items() if name != "self"}


def described(value):
    if isinstance(value, list):
        return [described(item) for item in value]
    return dn.MemoryDesc(value.shape, value.dtype) if isinstance(value, np.ndarray) else value


def check(actual, expected, call):
    actual = getattr(actual, "weights", actual)
    if isinstance(actual, dn.Quantized):
        for part, own in zip(
            (actual.values, actual.scale, actual.zero_point), expected, strict=True
        ):
            check(part, own, call)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    label = str({key: getattr(value, "shape", None) or value for key, value in call.items()})
    assert actual.shape == expected.shape, label
    kinds = [{"b": bool, "i": int, "u": int}.get(x.dtype.kind, float) for x in (actual, expected)]
    assert kinds[0] is kinds[1], label
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    assert np.isfinite(expected).mean() > 0.3, f"these arguments show little: {label}"
    rtol, atol = (2e-5, 5e-6) if kinds[0] is float else (0, 0)
    np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=label)


def test_introspection_finds_each_kind_of_name():
    assert {"gelu", "add", "matmul", "quantize"} <= set(FUNCTIONS)
    assert {"Matmul", "Eltwise", "Reduction"} <= set(PRIMITIVES)
    assert {"gelu", "relu", "add", "accumulate", "eltwise"} <= set(POST_OPS)


def test_a_newcomer_is_told_what_to_add():
    with pytest.raises(pytest.fail.Exception, match=r"define newcomer\(\)"):
        twin_of("newcomer")
    with pytest.raises(pytest.fail.Exception, match=r'add "newcomer\.knob" to ARGUMENTS'):
        calls_of("newcomer", parameters_of(lambda x, knob=1: x))


@both
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(module, name):
    if not is_numerical(name):
        assert not hasattr(dn.reference, name), "it has a reference, so it needs a twin"
        return
    twin_of(name)
    function, parameters = getattr(module, name), parameters_of(PUBLIC[name])
    for call in calls_of(name, parameters):
        expected, actual = expected_of(name, parameters, call), function(**call)
        check(actual, expected, call)
        if "out" in parameters:
            out = np.ones_like(actual)
            assert function(**call, out=out) is out
            check(out, expected, call)
        if "post_ops" in parameters and expected.dtype.kind == "f":
            steps = [dn.post.linear(0.5, -1), dn.post.maximum(0.25)]
            check(function(**call, post_ops=steps), np.maximum(expected / 2 - 1, 0.25), call)


@both
@pytest.mark.parametrize("name", POST_OPS)
def test_post_op(module, name):
    maker, name = getattr(dn.post, name), f"post.{name}"
    twin_of(name)
    parameters, identity = parameters_of(maker), np.eye(X.shape[-1], dtype=np.float32)
    for call in calls_of(name, parameters):
        actual = module.matmul(X, identity, post_ops=[maker(**call)], out=OUT_BEFORE.copy())
        check(actual, expected_of(name, parameters, call, X).astype(np.float64), call)


def run_primitive(module, name, **options):
    """Each call with its result and its twin's, but for those that this oneDNN lacks.

    A call holds the arguments of both steps. At creation, an array stands for its descriptor.
    """
    twin_of(name)
    creation, running = parameters_of(PUBLIC[name]), parameters_of(PUBLIC[name].__call__)
    parameters = creation | {key: p for key, p in running.items() if key not in creation}
    for call in calls_of(name, parameters):
        settings = {key: described(v) for key, v in call.items() if key in creation}
        if module is dn and "condition" in call and "select" not in dn.info().features:
            continue
        try:
            primitive = getattr(module, name)(**settings, **options)
            actual = primitive(**{key: v for key, v in call.items() if key in running})
        except dn.UnimplementedError:
            if options:
                continue
            raise
        yield actual, expected_of(name, parameters, call), call


@both
@pytest.mark.parametrize("name", PRIMITIVES)
def test_primitive(module, name):
    for actual, expected, call in run_primitive(module, name):
        check(actual, expected, call)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_raw_primitive(name):
    """Only floats and finite values: oneDNN's own 8-bit sums may saturate, and it may lose NaN."""
    results = run_primitive(dn, name, raw=True, impl=0)
    judged = [
        (np.where(np.isfinite(expected), actual, expected), expected, call)
        for actual, expected, call in results
        if getattr(call.get("weights"), "dtype", None) != np.int8
    ]
    assert judged
    for actual, expected, call in judged:
        check(actual, expected, call)
