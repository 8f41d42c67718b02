"""The benchmark's table and chart."""

import re
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from engines import ENGINES

import dnnlpy as dn

CAP, SHORTEST = 8, 10e-6


class Row(NamedTuple):
    case: object
    seconds: dict

    def over(self, *peers):
        """The fastest of these peers' times, over ours."""
        times = [self.seconds[peer] for peer in peers if peer in self.seconds]
        return min(times) / self.seconds["dnnlpy"] if times else None

    @property
    def ratio(self):
        return self.over("NumPy", "PyTorch")

    @property
    def counts(self):
        """A case counts unless it takes under 10 µs both here and on the faster peer."""
        return self.seconds["dnnlpy"] * max(1, self.ratio) > SHORTEST

    def __str__(self):
        times = ", ".join(f"{engine} {_figure(s * 1e6)}" for engine, s in self.seconds.items())
        return f"{self.ratio:5.2f}× {self.case.name} (µs: {times})"


def _figure(value):
    return "" if value is None else f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _table(header, rows):
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _times(row, engines, unit):
    return [_figure(row.seconds[e] / unit) if e in row.seconds else "" for e in engines]


def _summary(calls, encoders):
    lines = []
    if counted := sorted((row for row in calls if row.counts), key=lambda row: row.ratio):
        mean = geometric_mean(min(row.ratio, CAP) for row in counted)
        lines.append([f"geometric mean of the {len(counted)} calls above 10 µs", _figure(mean)])
        lines += [[f"worst: {row.case.name}", _figure(row.ratio)] for row in counted[:3]]
    for peer in ("PyTorch", "ONNX Runtime"):
        for precision in ("f32", "bf16", "int8"):
            ratios = [row.over(peer) for row in encoders if row.case.precision == precision]
            if ratios and all(ratios):
                lines.append(
                    [f"encoder in {precision}, against {peer}", _figure(geometric_mean(ratios))]
                )
    return _table(["summary", "their time over ours"], lines)


def write(rows, extras, options):
    calls = [row for row in rows if row.case.group != "encoder"]
    encoders = [row for row in rows if row.case.group == "encoder"]
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    peers = ", ".join(f"{name} {version(name)}" for name in ("numpy", "torch", "onnxruntime"))
    summary = _summary(calls, encoders)
    three = ("dnnlpy", "PyTorch", "ONNX Runtime")
    parts = [
        f"Seed {options.seed}; {cpu} ({dn.info().isa}), {options.threads} threads; "
        f"oneDNN {dn.info().version}, {peers}.\n",
        summary,
        _table(["overhead", "measured"], [list(item) for item in extras.items()]),
        _table(
            ["encoder, ms", *three, "PyTorch over ours", "ONNX Runtime over ours"],
            [
                [
                    row.case.name,
                    *_times(row, three, 1e-3),
                    *(_figure(row.over(p)) for p in three[1:]),
                ]
                for row in encoders
            ],
        ),
        _table(
            ["call, µs", *ENGINES, "ratio"],
            [[row.case.name, *_times(row, ENGINES, 1e-6), _figure(row.ratio)] for row in calls],
        ),
    ]
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "results.md").write_text("\n".join(parts))
    if rows:
        _chart(rows, options.output / "speed.png")
    print(f"\n{summary}\nThe table and the chart are in {options.output}")


def _chart(rows, path):
    from matplotlib.figure import Figure

    groups = {}
    for row in rows:
        name = f"{row.case.group} {row.case.precision}" if row.case.group == "layer" else None
        if row.counts:
            groups.setdefault(name or row.case.group, []).append(row.ratio)
    figure = Figure((8, 0.42 * len(groups) + 1.2), layout="constrained")
    axes = figure.subplots(subplot_kw={"xscale": "log"})
    for place, ratios in enumerate(groups.values()):
        colours = ["#1f6fb2" if ratio >= 1 else "#c8402f" for ratio in ratios]
        axes.scatter(ratios, [place] * len(ratios), c=colours, alpha=0.7, linewidths=0)
    axes.axvline(1, color="#555", linewidth=1)
    axes.set_yticks(range(len(groups)), list(groups))
    low, high = axes.get_xlim()
    ticks = [2.0**n for n in range(-6, 7) if low <= 2.0**n <= high]
    axes.set_xticks(ticks, [f"{tick:.2g}×" for tick in ticks])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.grid(axis="x", color="#e5e5e5")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("dnnlpy's speed over the faster of NumPy and PyTorch; one dot for each case")
    figure.savefig(path, dpi=110)
