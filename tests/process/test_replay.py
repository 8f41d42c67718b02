"""from_verbose, and python -m dnnlpy replay."""

import io
import os
import re
import signal
import time
import tracemalloc

import pytest
from processes import PRELUDE, python

import dnnlpy as dn
from dnnlpy import MemoryDesc as md
from dnnlpy._tools import replay, tally, trial

OLD, NEW = "onednn_verbose,exec,cpu,", "onednn_verbose,v1,primitive,exec,cpu,"


def descs(separator=":", **layouts):
    """As oneDNN prints them, from such as src="f32 ab"."""
    return " ".join(
        f"{name}{separator}{text.replace(' ', '::blocked:')}::f0" for name, text in layouts.items()
    )


PLAIN = descs(src="f32 ab", wei="f32 ab", dst="f32 ab")
MATMUL = f"{NEW}matmul,ref:any,undef,{PLAIN},,,4x8:8x16,0.5"
RELU = f"{NEW}eltwise,jit:avx2,forward_training,{descs(data='f32 a')},,alg:eltwise_relu alpha:0 beta:0,9,2"  # noqa: E501
LOG = "\n".join([MATMUL, RELU, MATMUL, ""])


def table(text, capsys, status=0, memory=1e9, seconds=60):
    """What replay prints, less the times that it measures."""
    assert replay.run(io.StringIO(text, newline=None), None, memory, seconds) == status
    lines = capsys.readouterr().out.splitlines()
    rows = [re.split(r"\s\s+", line.strip()) for line in lines if "would take" not in line]
    return [row[:5] + row[7:] for row in rows]


@pytest.mark.parametrize(("head", "separator", "scales"), [(OLD, "_", ""), (NEW, ":", ":f32")])
def test_attributes_in_both_formats(head, separator, scales):
    layouts = descs(separator, src="u8 ab", wei="s8 ba", bia="f32 ab") + "_mask2 "
    layouts += descs(separator, dst="f32 ab")
    attributes = (
        f"attr-scratchpad:user attr-scales:src0:0{scales}+wei:2{scales} attr-zero-points:src0:0 "
        "attr-post-ops:sum:0.5+eltwise_clip:-1e+06:1e+06+binary_mul:f32:2+eltwise_hardswish "
    )
    mm = dn.from_verbose(f"12:00 {head}matmul,x,undef,{layouts},{attributes},,4x8:8x16,1e-05\r\n")
    chain = [dn.post.accumulate(0.5), dn.post.clip(-1e6, 1e6), dn.post.multiply(md((1, 16)))]
    chain.append(dn.post.eltwise("hardswish", 0, 0))
    assert mm.attr == dn.Attr({"src": dn.PerTensor(), "weights": 2}, {"src": dn.PerTensor()}, chain)
    assert mm.raw and (mm.weights_desc, mm.bias_desc) == (md((8, 16), "s8", "ba"), md((1, 16)))


def test_an_inner_product_is_a_matmul():
    layouts = descs(src="f32 abcd", wei="f32 abcd", bia="f32 a", dst="f32 ab")
    mm = dn.from_verbose(f"{NEW}inner_product,x,forward_inference,{layouts},,,mb2ic3ih4iw5oc7,1")
    assert type(mm) is dn.Matmul
    assert (mm.src_desc, mm.weights_desc) == (md((2, 60)), md((60, 7), tag="ba"))


def test_a_tag_that_onednn_prints_for_an_axis_of_one_block():
    line = f"{NEW}reorder,x,undef,{descs(src='f32 ab', dst='f32 AB16a64b')},,,40x64,1"
    assert dn.from_verbose(line).dst_desc == md((40, 64), tag="BA16a64b")


def test_runtime_dims_in_both_formats(capsys):
    lines = [MATMUL.replace("4x8", "*x8"), MATMUL.replace(",,4x8", ",runtime_dims_masks:1:0,4x8")]
    for line in lines:
        assert dn.from_verbose(line).dst_desc.shape == (dn.RUNTIME_DIM, 16)
    assert [row[5] for row in table("\n".join(lines), capsys)[1:3]] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hello", "takes one"),
        (LOG, "has 3"),
        (MATMUL[:90], "cut off"),
        (MATMUL.replace("4x8:", "4xx:"), "does not describe a matmul"),
        (MATMUL.replace("cpu", "gpu:0"), "GPU"),
        (MATMUL.replace("matmul", "rnn"), "does not bind rnn"),
        (MATMUL.replace(",,,", ",attr-post-ops:prelu:2,,"), "post-op prelu"),
        (MATMUL.replace(",,,", ",attr-dropout:any,,"), "attribute dropout"),
        (RELU.replace("forward_training", "backward_data"), "backward"),
    ],
)
def test_a_line_that_cannot_run_gives_its_cause(line, cause):
    with pytest.raises(dn.Error, match=cause):
        dn.from_verbose(line)


def test_the_table_and_variants_of_its_log(capsys):
    expected = table(LOG, capsys)
    assert [row[:4] + row[5:6] for row in expected[1:3]] == [
        ["2.000", "1", "jit:avx2", "2.000", "ok"],
        ["1.000", "2", "ref:any*", "0.500", "ok"],
    ]
    for variant in [
        "\ufeff" + LOG.replace("\n", "\r\n").strip(),
        LOG.replace("v1,", "v1,1693533460193.346924,").replace("0.5", "0,5"),
        LOG.replace("onednn", "epoch 1, 50%\r[12:00:01] onednn").replace("\n", "\x1b[0m\n\nok\n"),
        LOG.replace("\n", "." * (tally.LONGEST_LINE - 150)),
        LOG.replace("exec", "create:cache_miss") + "onednn_verbose,info,cpu,isa:AVX2\n" + LOG,
    ]:
        assert table(variant, capsys) == expected


def test_lines_that_do_not_run_are_counted(capsys):
    lines = {
        "cut off": MATMUL[:70],
        "characters": MATMUL.replace("4x8", "4" * 200_000),
        "GPU": MATMUL.replace("cpu", "gpu"),
        "backward": RELU.replace("forward_training", "backward_data"),
        "bind lrn": RELU.replace("eltwise,", "lrn,"),
        "graph API": MATMUL.replace("primitive", "graph"),
        "--memory": MATMUL.replace("4x8", "100000000x8"),
        "refused": MATMUL.replace(",,,", ",attr-post-ops:binary_lt:f32:0,,"),
    }
    rows = [row[0] for row in table("\n".join([*lines.values()] * 2), capsys)]
    for reason in lines:
        assert sum(row.startswith("2 lines") and reason in row for row in rows) == 1, reason


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed"),
        (lambda: time.sleep(60), "over 1.5 s"),
    ],
)
def test_a_death_or_a_hang_costs_one_row(capsys, monkeypatch, fault, reason):
    real = trial.problem_of
    monkeypatch.setattr(trial, "problem_of", lambda x: fault() if x.problem == "9" else real(x))
    rows = table(LOG, capsys, seconds=1.5)
    assert rows[1][5] == "ok" and reason in rows[-1][0]


def test_a_wrong_answer_gives_status_1(capsys):
    strided = "src:f32::blocked:ab:24x1:f0 dst:f32::blocked:ab::f0"  # oneDNN ignores the stride
    line = f"{NEW}layer_normalization,x,forward_inference,{strided},,flags:CH,4x16,1"
    assert table(line, capsys, status=1)[1][5] == "WRONG"


@pytest.mark.parametrize("count", [30_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_a_long_log_streams(tmp_path, monkeypatch, count):
    monkeypatch.setattr(tally, "MOST_GROUPS", 100)
    path, counted = tmp_path / "long.log", tally.Tally()
    with path.open("w") as log:
        log.writelines(MATMUL.replace("4x8", f"{n % 5000}x8") + "\n" for n in range(count))
    tracemalloc.start()
    with path.open() as log:
        list(counted.read(log))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300_000
    assert sum(g.count for g in counted.groups.values()) + counted.skipped.total() == count


OWN_WORK = """
x = rng.standard_normal((2, 16, 8, 8), np.float32)
compute()
dn.layer_norm(dn.softmax(dn.gelu(a) * a[0]), a[0], a[1])
dn.matmul(a.astype(np.uint8), b.astype(np.int8))
dn.rms_norm(a, a[0])
md = dn.MemoryDesc
image = md(x.shape, tag="nhwc")
dn.Reduction("sum", md(a.shape), md((200, 1)))(a)
dn.Convolution(image, md((2, 4, 8, 3, 3)), None, None, 2, 1)(x, np.ones((2, 4, 8, 3, 3), "f"))
dn.Deconvolution(image, md((4, 16, 3, 3)), None, None, 2, 1)(x, np.ones((4, 16, 3, 3), "f"))
dn.Pooling("avg_exclude_padding", image, None, 3, 2, [(0, 1), (1, 1)])(x)
dn.Resampling("linear", image, md((2, 16, 5, 11), tag="nhwc"))(x)
dn.BatchNorm(image, raw=True)(x, *np.ones((3, 16), "f"))
dn.Concat([image, image], axis=1, raw=True)([x, x])
"""


def test_our_own_log_round_trips(tmp_path):
    log = python("-c", PRELUDE + OWN_WORK, env={"ONEDNN_VERBOSE": "1", "OMP_NUM_THREADS": "1"})
    assert not log.stderr
    (tmp_path / "own.log").write_text(log.stdout, "utf-16")
    arguments = "-m", "dnnlpy", "replay", tmp_path / "own.log"
    done = python(*arguments, "--encoding", "utf-16", env={"OMP_NUM_THREADS": "1"})
    assert done.returncode == 0 and "Not replayed" not in done.stdout, done.stdout + done.stderr
    assert f"Replayed {log.stdout.count(',exec,')} lines" in done.stdout
    rows = [re.split(r"\s\s+", line.strip()) for line in done.stdout.splitlines()[1:]]
    # Our matmul passes over some kernels that oneDNN prefers.
    assert all(row[2] == row[4] or "matmul" in row[8] for row in rows if len(row) > 8), done.stdout
    assert "unchecked" not in done.stdout
    unread = python(*arguments)
    assert unread.returncode == 2 and "--encoding utf-16" in unread.stderr


@pytest.mark.neighbours
def test_a_log_of_pytorch_running_resnet_50(capsys):
    code = """
import torch, transformers
with torch.no_grad():
    transformers.ResNetModel(transformers.ResNetConfig()).eval()(torch.randn(2, 3, 224, 224))
"""
    log = python("-c", code, env={"ONEDNN_VERBOSE": "1"}, timeout=300).stdout
    rows = table(log, capsys, memory=4e9)
    assert log.count(",convolution,") >= 17 and ["Not replayed:"] not in rows
    assert all(row[5] == "ok" for row in rows[1:] if len(row) > 5)
