"""Memory descriptor handles and their queries."""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

from .._core.arrays import Shape, ceil_div
from .._core.dtypes import BY_NAME, NAMES, UNDEFINED, DType
from .._core.errors import InvalidTypeError
from .features import require
from .library import check, constant, create, ffi, lib, text

MAX_NDIMS: int = lib.DNNL_MAX_NDIMS
RUNTIME_DIM: int = lib.DNNL_RUNTIME_DIM_VAL


def data_type(dtype: DType) -> int:
    if dtype not in NAMES:
        names = ", ".join(name for name in BY_NAME if hasattr(lib, f"dnnl_{name}"))
        raise InvalidTypeError(f"oneDNN has no data type for {dtype}; it has {names}")
    require(NAMES[dtype])
    return constant(NAMES[dtype])


@cache
def format_tags() -> dict[str, str]:
    """Each format tag and alias, mapped to its spelling in the letters a, b, c and so on."""
    values = ffi.typeof("dnnl_format_tag_t").relements
    names = {name.removeprefix("dnnl_"): value for name, value in values.items()}
    tags = {n: text(lib.dnnl_fmt_tag2str(v)) for n, v in names.items() if "format_tag" not in n}
    return {**tags, "any": "any"}


def dims(values: Sequence[int]) -> Any:
    return ffi.new("dnnl_dims_t", values)


class Desc:
    """An owned dnnl_memory_desc_t. Equality is oneDNN's."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.ndim: int = self._query("ndims_s32", "int")
        self.shape = self._dims("dims", self.ndim)
        type_name = text(lib.dnnl_dt2str(self._query("data_type", "dnnl_data_type_t")))
        self.dtype: DType = BY_NAME.get(type_name, UNDEFINED)
        # Equality ignores the strides of size-1 axes, so the hash ignores strides.
        self._hash = hash((self.shape, self.dtype))

    def _query(self, what: str, ctype: str) -> Any:
        result = ffi.new(f"{ctype} *")
        check(lib.dnnl_memory_desc_query(self.handle, constant(f"query_{what}"), result), what)
        return result[0]

    def _dims(self, what: str, count: int) -> Shape:
        return tuple(ffi.unpack(self._query(what, "int64_t *"), count)) if count else ()

    @property
    def format_kind(self) -> str:
        return text(lib.dnnl_fmt_kind2str(self._query("format_kind", "dnnl_format_kind_t")))

    @cached_property
    def strides(self) -> Shape:
        return self._dims("strides", self.ndim if self.format_kind == "blocked" else 0)

    @property
    def padded_shape(self) -> Shape:
        return self._dims("padded_dims", self.ndim)

    @property
    def padded_offsets(self) -> Shape:
        return self._dims("padded_offsets", self.ndim)

    @property
    def offset0(self) -> int:
        return self._query("submemory_offset_s64", "int64_t")

    @cached_property
    def blocks(self) -> tuple[tuple[int, int], ...]:
        count = self._query("inner_nblks_s32", "int") if self.format_kind == "blocked" else 0
        return tuple(zip(self._dims("inner_idxs", count), self._dims("inner_blks", count)))

    @property
    def outer_shape(self) -> Shape:
        """How many blocks, or elements if it has none, each axis has."""
        sizes = list(self.padded_shape)
        for axis, block in self.blocks:
            sizes[axis] = ceil_div(sizes[axis], block)
        return tuple(sizes)

    @property
    def tag(self) -> str:
        """The axes from outermost to innermost, then the blocks, as ONEDNN_VERBOSE prints them."""
        strides, outer, blocks = self.strides, self.outer_shape, self.blocks
        # An axis that repeats counts as outermost.
        order = sorted(range(self.ndim), key=lambda a: (strides[a] != 0, -strides[a], -outer[a]))
        letters = [chr(ord("A" if axis in dict(blocks) else "a") + axis) for axis in order]
        return "".join(letters + [f"{size}{chr(ord('a') + axis)}" for axis, size in blocks])

    @property
    def size(self) -> int:
        """oneDNN's own figure, which is no bound for submemory or zero strides."""
        return lib.dnnl_memory_desc_get_size(self.handle)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Desc) and lib.dnnl_memory_desc_equal(self.handle, other.handle) == 1
        )

    def __hash__(self) -> int:
        return self._hash

    def reshape(self, shape: Shape) -> "Desc":
        return _made("reshape", self.handle, len(shape), dims(shape))

    def permute_axes(self, permutation: Shape) -> "Desc":
        return _made("permute_axes", self.handle, list(permutation))

    def submemory(self, shape: Shape, offsets: Shape) -> "Desc":
        return _made("create_submemory", self.handle, dims(shape), dims(offsets))


def _made(how: str, *arguments: Any) -> Desc:
    return Desc(
        create("memory_desc", getattr(lib, f"dnnl_memory_desc_{how}"), *arguments, doing=how)
    )


def clone(handle: Any) -> Desc:
    return _made("clone", handle) if handle else EMPTY


@lru_cache(1024)
def with_strides(shape: Shape, dtype: DType, strides: Shape) -> Desc:
    return _made("create_with_strides", len(shape), dims(shape), data_type(dtype), dims(strides))


def with_tag(shape: Shape, dtype: DType, tag: str) -> Desc:
    value = constant("format_tag_any" if tag == "any" else tag)
    return _made("create_with_tag", len(shape), dims(shape), data_type(dtype), value)


EMPTY = _made("create_with_tag", 0, dims(()), lib.dnnl_data_type_undef, lib.dnnl_format_tag_undef)
