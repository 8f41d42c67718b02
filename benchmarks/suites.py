"""The benchmark's tables: their cases, engines, checks and summaries."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from cases import cases
from encoders import ENCODERS, encoder_cases
from engines import ENGINES, function_call
from functions import FUNCTIONS, function_cases
from generators import GENERATORS, generator_cases
from images import IMAGES, image_cases, resnet_cases
from programs import PROGRAM_ENGINES, program_cases

OURS = ("dnnlpy", "objects", "freeze", "fuse")
# The largest error, over the largest expected value. Each engine quantizes in its own way.
TOLERANCES = {"f32": 1e-4, "bf16": 2e-2, "int8": 5e-2}
# The smallest cosine between a model's result and PyTorch's in float32.
COSINES = {"f32": 0.99999, "bf16": 0.999, "int8": 0.98, "int8x16": 0.98}
# PyTorch's int8 has one scale for a whole batch, and falls to a cosine of 0.85 on the encoder.
PEER_INT8_COSINE = 0.75


class Summary(NamedTuple):
    """The fastest of some peers over one of our engines, in the rows that `chooses` takes."""

    title: str
    peers: tuple
    chooses: Callable = lambda row: True
    ours: str = "dnnlpy"


class Suite(NamedTuple):
    name: str
    cases: Callable
    engines: dict
    checker: Callable  # of a case and the workers: a function of an engine and its result
    summaries: list
    unit: str = "µs"


def _within(expected, tolerance):
    allowed = tolerance * np.abs(expected).max()
    return lambda engine, result: (
        result.shape == expected.shape and np.abs(result.astype(float) - expected).max() <= allowed
    )


def _by_reference(case, workers):
    import dnnlpy as dn

    rounds = case.operation == "layer" or case.precision == "bf16"
    expected = function_call(dn.reference, case)().astype(np.float64)
    return _within(expected, TOLERANCES[case.precision if rounds else "f32"])


def _by_peer(peer, engines):
    def checker(case, workers):
        expected = workers[peer].load(engines[peer], case)[0]
        # Both sides place a resize's samples in float32, each within 2 ** -23 of the image's size.
        misplaced = 2.0**-21 * max(case.shape) if "linear resize" in case.name else 0
        return _within(expected.astype(np.float64), TOLERANCES[case.precision] + misplaced)

    return checker


def _by_cosine(engines):
    @cache
    def in_float32(case, worker):
        return worker.load(engines["PyTorch"], case)[0]

    def checker(case, workers):
        expected = in_float32(case._replace(precision="f32"), workers["PyTorch"])

        def is_near(engine, result):
            is_peer_int8 = case.precision == "int8" and engine not in OURS
            norms = np.linalg.norm(result, axis=-1) * np.linalg.norm(expected, axis=-1)
            least = PEER_INT8_COSINE if is_peer_int8 else COSINES[case.precision]
            return (np.vecdot(result, expected) / norms).min() >= least

        return is_near

    return checker


def _named(*words):
    return lambda row: set(words) <= {row.case.group, *row.case.name.replace(":", " ").split()}


def _above_10_us(row):
    return row.is_judged and max(row.seconds["dnnlpy"], row.fastest(BOTH)) > 10e-6


BOTH, TORCH, ONNX, LLAMA = ("NumPy", "PyTorch"), ("PyTorch",), ("ONNX Runtime",), ("llama.cpp",)
SUITES = [
    Suite(
        "calls",
        cases,
        ENGINES,
        _by_reference,
        [
            Summary("calls above 10 µs", BOTH, _above_10_us),
            Summary("int8 layers", TORCH, _named("layer", "int8")),
        ],
    ),
    Suite(
        "functions",
        function_cases,
        FUNCTIONS,
        _by_peer("PyTorch", FUNCTIONS),
        [
            Summary(
                "attention, reductions and rms_norm", BOTH, lambda row: row.case.group != "where"
            )
        ],
    ),
    Suite(
        "programs",
        program_cases,
        PROGRAM_ENGINES,
        _by_peer("NumPy", PROGRAM_ENGINES),
        [
            Summary("programs under `freeze`", ("NumPy",), ours="freeze"),
            Summary("programs under `fuse`", ("NumPy",), ours="fuse"),
            Summary(
                "those above 50 µs, under `fuse`",
                ("NumPy",),
                lambda r: r.seconds["NumPy"] > 50e-6,
                "fuse",
            ),
        ],
    ),
    Suite(
        "images",
        image_cases,
        IMAGES,
        _by_peer("PyTorch", IMAGES),
        [Summary("image calls", ("PyTorch", "SciPy"))],
    ),
    Suite(
        "encoder",
        encoder_cases,
        ENCODERS,
        _by_cosine(ENCODERS),
        [
            *(Summary(f"encoder in {p}", TORCH, _named(p)) for p in ("f32", "bf16", "int8")),
            *(Summary(f"encoder in {p}", ONNX, _named(p)) for p in ("f32", "int8")),
        ],
        "ms",
    ),
    Suite(
        "resnet",
        resnet_cases,
        IMAGES,
        _by_cosine(IMAGES),
        [
            *(Summary("ResNet-50 in f32", peers, _named("f32")) for peers in (TORCH, ONNX)),
            Summary("ResNet-50 in int8, theirs in f32", ONNX, _named("int8")),
        ],
        "ms",
    ),
    Suite(
        "generator",
        generator_cases,
        GENERATORS,
        _by_cosine(GENERATORS),
        [
            Summary(f"generator in {p}, {phase}", TORCH if p == "f32" else LLAMA, _named(p, phase))
            for p in ("f32", "int8", "int8x16")
            for phase in ("decoding", "prompt")
        ],
        "ms",
    ),
]
