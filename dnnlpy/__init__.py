"""oneDNN's CPU kernels for NumPy arrays: functions, fusion and oneDNN's own objects."""

from . import post, reference, testing
from ._core.attributes import Attr, PerAxis, PerGroup, PerTensor
from ._core.dtypes import bfloat16
from ._core.errors import (
    Error,
    FallbackWarning,
    InvalidArgumentsError,
    InvalidTypeError,
    OutOfMemoryError,
    UnimplementedError,
)
from ._core.quantized import Quantized
from ._ffi.descs import RUNTIME_DIM
from ._ffi.threads import get_num_threads, set_num_threads, threads
from ._fusion.comparing import compare
from ._fusion.freeze import freeze
from ._fusion.fuse import fuse
from ._objects.convolution import Convolution, Deconvolution
from ._objects.desc import MemoryDesc
from ._objects.elementwise import Binary, Eltwise, Reorder
from ._objects.images import BatchNorm, Concat, Pooling, Resampling
from ._objects.matmul import Matmul
from ._objects.memory import Memory
from ._objects.rows import LayerNorm, Reduction, Softmax
from ._objects.verbose import from_verbose
from ._ops.attention import attention
from ._ops.channel_norms import group_norm
from ._ops.conv import conv, conv_transpose
from ._ops.elementwise import (
    abs,
    add,
    clip,
    divide,
    elu,
    equal,
    exp,
    gelu,
    greater,
    greater_equal,
    hardsigmoid,
    hardswish,
    leaky_relu,
    less,
    less_equal,
    log,
    log_sigmoid,
    maximum,
    minimum,
    mish,
    multiply,
    negative,
    not_equal,
    power,
    reciprocal,
    relu,
    round,
    sigmoid,
    silu,
    softplus,
    sqrt,
    square,
    subtract,
    tanh,
)
from ._ops.explaining import explain
from ._ops.filters import PackedFilters
from ._ops.inspection import info
from ._ops.joining import concatenate
from ._ops.lookup import take
from ._ops.matmul import Packed, matmul, pack
from ._ops.movement import astype, convert_layout, transpose
from ._ops.normalization import layer_norm, log_softmax, rms_norm, softmax
from ._ops.pooling import avg_pool, max_pool, resize
from ._ops.quantization import dequantize, quantize
from ._ops.reduction import argmax, argmin, max, mean, min, std, sum, var
from ._ops.selection import where
from ._plan.cache import cache_clear, cache_info, set_cache_limit

__version__ = "0.2.0"

__all__ = [
    "RUNTIME_DIM",
    "Attr",
    "BatchNorm",
    "Binary",
    "Concat",
    "Convolution",
    "Deconvolution",
    "Eltwise",
    "Error",
    "FallbackWarning",
    "InvalidArgumentsError",
    "InvalidTypeError",
    "LayerNorm",
    "Matmul",
    "Memory",
    "MemoryDesc",
    "OutOfMemoryError",
    "Packed",
    "PackedFilters",
    "PerAxis",
    "PerGroup",
    "PerTensor",
    "Pooling",
    "Quantized",
    "Reduction",
    "Reorder",
    "Resampling",
    "Softmax",
    "UnimplementedError",
    "abs",
    "add",
    "argmax",
    "argmin",
    "astype",
    "attention",
    "avg_pool",
    "bfloat16",
    "cache_clear",
    "cache_info",
    "clip",
    "compare",
    "concatenate",
    "conv",
    "conv_transpose",
    "convert_layout",
    "dequantize",
    "divide",
    "elu",
    "equal",
    "exp",
    "explain",
    "freeze",
    "from_verbose",
    "fuse",
    "gelu",
    "get_num_threads",
    "greater",
    "greater_equal",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "info",
    "layer_norm",
    "leaky_relu",
    "less",
    "less_equal",
    "log",
    "log_sigmoid",
    "log_softmax",
    "matmul",
    "max",
    "max_pool",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mish",
    "multiply",
    "negative",
    "not_equal",
    "pack",
    "post",
    "power",
    "quantize",
    "reciprocal",
    "reference",
    "relu",
    "resize",
    "rms_norm",
    "round",
    "set_cache_limit",
    "set_num_threads",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "sqrt",
    "square",
    "std",
    "subtract",
    "sum",
    "take",
    "tanh",
    "testing",
    "threads",
    "transpose",
    "var",
    "where",
]
