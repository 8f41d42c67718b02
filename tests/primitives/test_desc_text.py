"""MemoryDesc as text and as a picture: repr, ONEDNN_VERBOSE's form, and SVG."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from processes import output_of

import dnnlpy as dn
from dnnlpy import MemoryDesc

SHAPE = (2, 20, 3, 4)


@pytest.mark.parametrize(
    "text",
    [
        "MemoryDesc.empty()",
        "MemoryDesc((3,), 'u8', tag='a')",
        "MemoryDesc((2, 3), 'bf16', tag='ba')",
        "MemoryDesc((2, 3), 'f32', tag='any')",
        "MemoryDesc((2, 3), 'f32', strides=(8, 2))",
        "MemoryDesc((2, 12, 3, 4), 's8', tag='aBcd8b')",
        "MemoryDesc((RUNTIME_DIM, 3), 'f32', strides=(3, 1))",
    ],
)
def test_repr_is_the_call(text):
    assert repr(eval(text, dict(vars(dn)))) == text


def test_repr_shows_a_submemory_offset():
    assert "offset=8" in repr(MemoryDesc((4, 6), "f32").submemory((2, 3), (1, 2)))


@pytest.mark.parametrize(
    ("text", "dtype", "layout"),
    [
        ("f32::blocked:aBcd8b::f0", "f32", {"tag": "nChw8c"}),
        ("src_f32::blocked:abcd:f0", "f32", {}),
        ("dst_bf16:p:blocked:aBcd16b::f0", "bf16", {"tag": "nChw16c"}),
        ("wei_s8:ap:blocked:ABcd4b16a4b::f0", "s8", {"tag": "OIhw4i16o4i"}),
        ("diff_src_f16::blocked:acdb::f0", "f16", {"tag": "nhwc"}),
        ("src:f32::blocked:acdb::f0", "f32", {"tag": "nhwc"}),
        ("dst:u8:p:blocked:aBcd8b::f0", "u8", {"tag": "nChw8c"}),
        ("wei:f32:a:any:any::f0", "f32", {"tag": "any"}),
        ("src:s32::blocked:abcd:600x30x8x2:f0", "s32", {"strides": (600, 30, 8, 2)}),
    ],
)
def test_parse(text, dtype, layout):
    expected = MemoryDesc(SHAPE, dtype, **layout)
    assert MemoryDesc.parse(text, SHAPE) == MemoryDesc.parse(text, "2x20x3x4") == expected


@pytest.mark.parametrize("text", ["bia_undef::undef:::", "bia:undef::undef:::"])
def test_parse_an_absent_argument(text):
    assert MemoryDesc.parse(text, SHAPE) == MemoryDesc.empty()


@pytest.mark.parametrize(
    ("text", "shape", "cause"),
    [
        ("nchw", SHAPE, "not of the form"),
        (None, SHAPE, "not of the form"),
        ("f32::blocked:ab::f0", SHAPE, "2 axes"),
        ("f32::blocked:ab::f0", "2x", "shape"),
        ("f32::blocked:ab:3x:f0", (2, 3), "3x"),
        ("f32:0:blocked:abcd::f0", SHAPE, "offset"),
        ("f32::wino:::f0", SHAPE, "wino"),
        ("wei_s8::blocked:ABcd4b16a4b::f1:s8m1", SHAPE, "compensation"),
    ],
)
def test_parse_refuses(text, shape, cause):
    with pytest.raises(dn.InvalidArgumentsError, match=cause):
        MemoryDesc.parse(text, shape)


def test_parse_and_tag_round_trip_the_librarys_own_output():
    layouts = [{"tag": t} for t in ("nhwc", "chwn", "nChw8c", "nChw16c", "OIhw4i16o4i", "Ohwi8o")]
    cases = [
        (shape, layout) for shape in (SHAPE, (2, 20, 1, 4), (1, 8, 1, 1)) for layout in layouts
    ]
    cases.append((SHAPE, {"strides": (640, 32, 8, 2)}))
    # Straight to the kernel, as the objects would merge axes before oneDNN saw them.
    printed = output_of(
        f"""
from dnnlpy._ffi.kernels import Kernel, Spec
for shape, layout in {cases}:
    src, dst = dn.MemoryDesc(shape, "f32"), dn.MemoryDesc(shape, "s8", **layout)
    Kernel(Spec("reorder", (("src", src._desc), ("dst", dst._desc)))).compile()
""",
        # A cache hit would print an equal, earlier descriptor.
        env={"ONEDNN_VERBOSE": "2", "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0"},
    )
    found = re.findall(r"create:cache.* (dst[_:][^,]+),.*,(\d+(?:x\d+)+),", printed)
    assert len(found) == len(cases), printed
    for (text, sizes), (shape, layout) in zip(found, cases):
        md = MemoryDesc(shape, "s8", **layout)
        assert f":blocked:{md.tag}:" in text
        assert MemoryDesc.parse(text, sizes) == md


def test_parse_reads_an_executed_matmul():
    code = "dn.matmul(np.ones((64, 48), 'f'), np.ones((48, 80), 'f'))"
    line = re.search(r"exec,cpu,matmul.*", output_of(code, env={"ONEDNN_VERBOSE": "1"}))[0]
    texts = re.findall(r"(?:src|wei)[_:]f32[^ ,]*", line)
    shapes = re.search(r",([\dx]+):([\dx]+)[:,]", line).groups()
    found = [MemoryDesc.parse(text, shape) for text, shape in zip(texts, shapes)]
    assert [md.shape[-2:] for md in found] == [(64, 48), (48, 80)]
    assert all(f":{md.tag}:" in text for md, text in zip(found, texts))


def texts_of(md):
    root = ElementTree.fromstring(md._repr_svg_())
    assert root.tag == "{http://www.w3.org/2000/svg}svg"
    return [(e.get("text-anchor"), e.text or "") for e in root if e.tag.endswith("text")]


@pytest.mark.parametrize(
    ("md", "labels"),
    [
        (MemoryDesc((2, 3), "f32", "ba"), "0,0 1,0 0,1 1,1 0,2 1,2"),
        (MemoryDesc((2, 2), "f32", strides=(3, 1)), "0,0 0,1 - 1,0 1,1"),
        (MemoryDesc((1, 3, 2), "s8", "aBc4b"), "0,0,0 0,1,0 0,2,0 pad 0,0,1 0,1,1 0,2,1 pad"),
        (MemoryDesc((3, 3), "f32").submemory((2, 1), (1, 1)), "0,0 - - 1,0"),
        (MemoryDesc((1,), "f32"), "0"),
    ],
    ids=repr,
)
def test_svg_labels_each_place(md, labels):
    texts = texts_of(md)
    assert [text or "-" for anchor, text in texts if anchor == "middle"] == labels.split()
    assert ("start", repr(md)) in texts


def test_svg_of_a_huge_layout_is_cut_short():
    texts = texts_of(MemoryDesc((2**20, 2**20), "f32"))
    assert len(texts) < 400
    assert "more places" in texts[-1][1]


def test_there_is_no_svg_without_elements_or_a_layout():
    undrawable = [MemoryDesc((n, 2), np.float32) for n in (0, dn.RUNTIME_DIM)]
    undrawable += [MemoryDesc.empty(), MemoryDesc((2,), "f32", "any")]
    assert [md._repr_svg_() for md in undrawable] == [None] * 4
