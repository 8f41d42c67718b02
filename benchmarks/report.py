"""The benchmark's table and chart."""

import re
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from suites import OURS

CAP = 8  # of a ratio, in a mean
UNITS = {"µs": 1e-6, "ms": 1e-3}


class Row(NamedTuple):
    case: object
    seconds: dict
    marks: dict  # why a peer is left out

    def fastest(self, peers):
        return min((self.seconds[peer] for peer in peers if peer in self.seconds), default=0)

    def over(self, peers, ours=None):
        """The fastest of these peers' times, over ours. None if none of them ran."""
        return self.fastest(peers) / self.seconds[ours or next(iter(self.seconds))] or None

    @property
    def is_judged(self):
        """A 16-bit cast for which oneDNN has no kernel need only be as fast as NumPy's."""
        import dnnlpy as dn

        if self.case.operation != "astype":
            return True
        dtype = "float16" if "f16" in (self.case.option, self.case.precision) else "bfloat16"
        return dtype in dn.info().fast_dtypes

    def __str__(self):
        times = [f"{engine} {_figure(s * 1e6)}" for engine, s in self.seconds.items()]
        times += [f"{engine} {mark}" for engine, mark in self.marks.items()]
        peers = self.seconds.keys() - {*OURS, "ONNX Runtime"}
        return f"{_figure(self.over(peers)):>5}× {self.case.name} (µs: {', '.join(times)})"


def _figure(value):
    return "" if value is None else f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _table(header, rows):
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _ratios(summary, rows):
    pairs = [(row.over(summary.peers, summary.ours), row) for row in rows if summary.chooses(row)]
    return sorted((pair for pair in pairs if pair[0]), key=lambda pair: pair[0])


def _summary(tables):
    lines = []
    for suite, rows in tables:
        for summary in suite.summaries:
            if ratios := _ratios(summary, rows):
                mean = geometric_mean(min(ratio, CAP) for ratio, _ in ratios)
                worst = f"{_figure(ratios[0][0])} ({ratios[0][1].case.name})" * (len(ratios) > 1)
                lines.append([summary.title, ", ".join(summary.peers), _figure(mean), worst])
    return _table(["their time over ours", "against", "geometric mean", "worst"], lines)


def _full_table(suite, rows):
    engines = [e for e in suite.engines if any(e in row.seconds or e in row.marks for row in rows)]
    peers = {peer for summary in suite.summaries for peer in summary.peers}

    def line(row):
        times = {engine: _figure(s / UNITS[suite.unit]) for engine, s in row.seconds.items()}
        return [
            row.case.name,
            *((times | row.marks).get(e, "") for e in engines),
            _figure(row.over(peers)),
        ]

    return _table([f"{suite.name}, {suite.unit}", *engines, "ratio"], [*map(line, rows)])


def write(tables, extras, options):
    import dnnlpy as dn

    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    peers = ", ".join(f"{name} {version(name)}" for name in ("numpy", "torch", "onnxruntime"))
    parts = [
        f"Seed {options.seed}; {cpu} ({dn.info().isa}), {options.threads} threads; "
        f"oneDNN {dn.info().version}, {peers}.\n",
        _summary(tables),
        _table(["overhead", "measured"], [list(item) for item in extras.items()]),
        *(_full_table(*table) for table in tables),
    ]
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "results.md").write_text("\n".join(parts))
    if tables:
        _chart(tables, options.output / "speed.png")
    print(f"\n{parts[1]}\nThe tables and the chart are in {options.output}")


def _chart(tables, path):
    from matplotlib.figure import Figure

    groups = {}
    for suite, rows in tables:
        for summary in suite.summaries:
            if ratios := [ratio for ratio, _ in _ratios(summary, rows)]:
                groups[f"{summary.title.replace('`', '')} ({', '.join(summary.peers)})"] = ratios
    figure = Figure((9, 0.3 * len(groups) + 1.2), layout="constrained")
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
    axes.set_xlabel("dnnlpy's speed over the fastest peer; a dot for each case")
    figure.savefig(path, dpi=110)
