"""What this oneDNN and this CPU can do. All version comparisons live here."""

from functools import cache

from .._core.errors import UnimplementedError
from .library import lib, text

_version = lib.dnnl_version()
VERSION: tuple[int, int, int] = (_version.major, _version.minor, _version.patch)

# The declaration by which the headers show each optional feature.
_MARKERS = {
    "f8_e5m2": "dnnl_f8_e5m2",
    "f8_e4m3": "dnnl_f8_e4m3",
    "s4": "dnnl_s4",
    "u4": "dnnl_u4",
    "grouped scales": "dnnl_primitive_attr_set_scales",
    "weight decompression": "dnnl_primitive_attr_set_fpmath_mode_v2",
    "select": "dnnl_binary_select",
}


def optional_features() -> tuple[str, ...]:
    return tuple(name for name, marker in _MARKERS.items() if hasattr(lib, marker))


def require(feature: str) -> None:
    """Raise if `feature` is an optional one that this library lacks."""
    if feature in _MARKERS and not hasattr(lib, _MARKERS[feature]):
        raise UnimplementedError(
            f"oneDNN {VERSION[0]}.{VERSION[1]} has no {feature}. Reinstall dnnlpy with "
            "DNNLROOT=<prefix> set to a newer one, such as conda-forge's 'onednn=3.13.*=omp*'"
        )


def isa() -> str:
    return text(lib.dnnl_cpu_isa2str(lib.dnnl_get_effective_cpu_isa())).removeprefix("cpu_isa_")


def _has(*levels: int) -> bool:
    """Whether the instruction set includes one of these. Its name changes; its bits stay."""
    return any(lib.dnnl_get_effective_cpu_isa() & level == level for level in levels)


@cache
def has_avx512() -> bool:
    return _has(lib.dnnl_cpu_isa_avx512_core)


def vector_lanes() -> int:
    """How many float32 values a vector holds, at the least."""
    return 16 if has_avx512() else 8 if _has(lib.dnnl_cpu_isa_avx2) else 4


@cache
def has_amx() -> bool:
    return _has(lib.dnnl_cpu_isa_avx512_core_amx)


@cache
def has_vnni() -> bool:
    """Whether 8-bit products are summed in 32 bits. Without VNNI, they saturate at 16."""
    return _has(lib.dnnl_cpu_isa_avx512_core_vnni, lib.dnnl_cpu_isa_avx2_vnni)


def has_rms_norm() -> bool:
    """Whether a layer norm can leave out the mean."""
    return hasattr(lib, "dnnl_rms_norm")


def reads_past_rows() -> bool:
    """Whether a matmul kernel may read on into the next row, and multiply that by zero padding."""
    return has_amx() and VERSION >= (3, 3)


def stamps_each_call() -> bool:
    """Whether oneDNN may compute a time stamp for profilers as it executes a primitive."""
    return VERSION >= (3, 3)


def kernel_bytes(impl: str) -> int:
    """The memory of a primitive with its descriptor and code: a little more than was measured."""
    if not impl.startswith("brg"):
        return 64 << 10
    return (900 if VERSION >= (3, 3) else 300) << 10
