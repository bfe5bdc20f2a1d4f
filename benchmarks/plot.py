#!/usr/bin/env python3
"""Draws rate against size, and latency under load, from cuferry_benchmarks --benchmark_out."""

import argparse
import json
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import StrMethodFormatter

Cases = dict[str, dict[str, float]]
"""Each case's counters, by its name."""

RAW, CUFERRY, LINK = "#d55e00", "#0072b2", "#666666"
UNITS = {"B": 1, "KiB": 2**10, "MB": 10**6, "MiB": 2**20, "GiB": 2**30}
RATE_CASE = re.compile(rf"pageable/blocking/(up|down)/(\d+)({'|'.join(UNITS)})")
RATE_LINES = {
    "link_GBps": ("The link (pinned memory)", LINK, "--"),
    "cuferry_GBps": ("cuferry::memcpy", CUFERRY, "o-"),
    "raw_GBps": ("cudaMemcpy", RAW, "s-"),
}
LATENCY_ROWS = {
    "yield/default/pinned": "Download behind cuferry's default bulk",
    "yield/background/pinned": "Download behind .background() bulk",
    "yield/background/pageable": "Download behind pageable .background() bulk",
    "urgent/pinned/down/bulk_down": ".urgent() download behind raw bulk",
    "urgent/pageable/down/bulk_down": ".urgent() pageable download behind raw bulk",
    "urgent/pinned/up/bulk_up": ".urgent() upload behind raw bulk",
    "urgent/pinned/down/busy_sms": ".urgent() download, every SM busy",
    "urgent/pinned/down/bulk_down/busy_sms": ".urgent() download, raw bulk and busy SMs",
}


class PlotError(Exception):
    """Input that can't be drawn."""


def read_results(path: Path) -> tuple[str, Cases]:
    """Returns the GPU's name and the cases that ran. Repetitions count as their median."""
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    try:
        results = json.loads(path.read_bytes())
        for run in results["benchmarks"]:
            if run.get("error_occurred") or run.get("aggregate_name", "median") != "median":
                continue
            name = run["name"].partition("/iterations:")[0]
            for counter, value in run.items():
                if counter.endswith(("_GBps", "_us")):
                    samples[name][counter].append(float(value))
        gpu = results.get("context", {}).get("gpu", "")
    except (ValueError, KeyError, TypeError, AttributeError) as cause:
        raise PlotError(f"{path} is not Google Benchmark's JSON: {cause!r}") from cause
    return gpu, {
        name: {counter: statistics.median(values) for counter, values in counters.items()}
        for name, counters in samples.items()
    }


def counter_of(cases: Cases, name: str, counter: str) -> float:
    if counter not in cases[name]:
        raise PlotError(f"the case {name} lacks the counter {counter}")
    return cases[name][counter]


def draw_rates(panel: SubFigure, cases: Cases) -> None:
    found = [match for name in cases if (match := RATE_CASE.fullmatch(name))]
    if not found:
        raise PlotError("no pageable/blocking/* case ran; run those, or use --only latency")
    found.sort(key=size_of)
    panel.suptitle("Copies of ordinary (pageable) memory")
    left, right = panel.subplots(1, 2, sharey=True)
    for axes, way, title in ((left, "up", "Host to GPU"), (right, "down", "GPU to host")):
        points = [match for match in found if match[1] == way]
        sizes = [size_of(match) for match in points]
        for counter, (label, colour, style) in RATE_LINES.items():
            rates = [counter_of(cases, match[0], counter) for match in points]
            axes.plot(sizes, rates, style, color=colour, label=label)
        axes.set(xscale="log", xlabel="Size", title=title)
        axes.set_xticks(sizes, [f"{match[2]} {match[3]}" for match in points])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    left.set(ylabel="Rate (GB/s)", ylim=(0, None))
    right.legend()


def size_of(case: re.Match[str]) -> int:
    return int(case[2]) * UNITS[case[3]]


def draw_latency(panel: SubFigure, cases: Cases) -> None:
    names = [name for name in LATENCY_ROWS if name in cases]
    if not names:
        raise PlotError("no yield/* or urgent/* case to draw ran; run those, or use --only rate")
    panel.suptitle("A small copy under load: the bar ends at the median, and the line at p99")
    axes = panel.subplots()
    for who, label, colour, shift in (
        ("raw", "CUDA alone", RAW, -0.19),
        ("cuferry", "With cuferry", CUFERRY, 0.19),
    ):
        rows = [row + shift for row in range(len(names))]
        p50 = [counter_of(cases, name, f"{who}_p50_us") for name in names]
        p99 = [counter_of(cases, name, f"{who}_p99_us") for name in names]
        axes.barh(rows, p50, height=0.36, color=colour, label=label)
        axes.hlines(rows, p50, p99, color=colour)
        for row, median, tail in zip(rows, p50, p99):
            axes.text(tail * 1.08, row, f"{median:,.0f} / {tail:,.0f}", va="center", size=8)
    axes.set(xscale="log", xlabel="Time to arrive (µs)")
    # The labels need room on the right.
    axes.set_xlim(1, axes.get_xlim()[1] * 4)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_yticks(range(len(names)), [LATENCY_ROWS[name] for name in names])
    axes.invert_yaxis()
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


PLOTS: dict[str, Callable[[SubFigure, Cases], None]] = {"rate": draw_rates, "latency": draw_latency}


def draw(gpu: str, cases: Cases, plots: list[str]) -> Figure:
    # An opaque background keeps the text readable on a dark page.
    figure = Figure(figsize=(9, 4.2 * len(plots)), layout="constrained", facecolor="white")
    for plot, panel in zip(plots, figure.subfigures(len(plots), squeeze=False).flat):
        PLOTS[plot](panel, cases)
    figure.supxlabel(gpu, x=0.99, ha="right", size=9, color=LINK)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the benchmarks' JSON")
    parser.add_argument("picture", type=Path, help="the .svg or .png to write")
    parser.add_argument("--only", choices=PLOTS, help="draw one of the two plots")
    given = parser.parse_args()
    if given.picture.suffix.lower() not in (".svg", ".png"):
        parser.error(f"the picture's name must end in .svg or .png: {given.picture}")

    matplotlib.rc("axes", axisbelow=True)
    matplotlib.rc("axes.spines", top=False, right=False)
    matplotlib.rc("legend", frameon=False)
    # With this and no date, the same results give the same file.
    matplotlib.rc("svg", hashsalt="cuferry")
    try:
        figure = draw(*read_results(given.results), [given.only] if given.only else list(PLOTS))
        figure.savefig(given.picture, dpi=150, metadata={"Date": None})
    except (PlotError, OSError) as failure:
        sys.exit(f"{parser.prog}: {failure}")


if __name__ == "__main__":
    main()
