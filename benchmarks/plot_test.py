"""Tests of plot.py, on made-up results. Run this file with a Python that has matplotlib."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import plot


def run_of(name, **fields):
    return {"name": f"{name}/iterations:7/manual_time", "real_time": 1.0, **fields}


def rate_run(name, cuferry, **fields):
    return run_of(f"pageable/{name}", cuferry_GBps=cuferry, raw_GBps=5, link_GBps=50, **fields)


RATES = [
    rate_run("blocking/up/1GiB", 40),
    rate_run("blocking/up/100MB", 30),
    rate_run("blocking/up/4MiB", 20),
    rate_run("blocking/down/4MiB", 25),
    rate_run("async/up/16MiB", 99),
]
LATENCIES = [
    run_of(name, raw_p50_us=3000, raw_p99_us=4000, cuferry_p50_us=p50, cuferry_p99_us=100)
    for name, p50 in (("yield/background/pinned", 50), ("urgent/pinned/down/bulk_down", 30))
] + [run_of("yield/chunks_without_gaps", raw_p50_us=3000, raw_p99_us=4000)]


class PlotTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.results = self.folder / "results.json"

    def save(self, runs):
        self.results.write_text(json.dumps({"context": {"gpu": "Some GPU"}, "benchmarks": runs}))

    def axes(self, runs, which):
        self.save(runs)
        return plot.draw(*plot.read_results(self.results), [which]).axes

    def script(self, picture, *options):
        command = [sys.executable, plot.__file__, self.results, self.folder / picture, *options]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def assert_fails(self, message, picture="out.svg"):
        ended = self.script(picture)
        self.assertNotEqual(ended.returncode, 0)
        self.assertIn(message, ended.stderr)
        self.assertNotIn("Traceback", ended.stderr)
        self.assertFalse((self.folder / picture).exists())

    def test_blocking_rates_are_drawn_by_direction_in_order_of_size(self):
        up, down = (
            {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
            for axes in self.axes(RATES, "rate")
        )
        self.assertEqual(up["cuferry::memcpy"], [[2**22, 20], [1e8, 30], [2**30, 40]])
        self.assertEqual(down["cuferry::memcpy"], [[2**22, 25]])
        self.assertEqual(down["cudaMemcpy"], [[2**22, 5]])

    def test_latency_bars_end_at_the_medians(self):
        (axes,) = self.axes(LATENCIES, "latency")
        bars = {each.get_label(): list(each.datavalues) for each in axes.containers}
        self.assertEqual(bars, {"CUDA alone": [3000, 3000], "With cuferry": [50, 30]})

    def test_repetitions_give_their_median_and_failed_runs_nothing(self):
        name = "blocking/up/1GiB"
        self.save(
            [rate_run(name, rate) for rate in (10, 60, 20)]
            + [rate_run(name, 1, aggregate_name="stddev"), rate_run(name, 1, error_occurred=True)]
        )
        _, cases = plot.read_results(self.results)
        self.assertEqual(cases[f"pageable/{name}"]["cuferry_GBps"], 20)

    def test_both_formats_are_written(self):
        self.save(RATES + LATENCIES)
        for picture, start in (("out.svg", b"<?xml"), ("out.png", b"\x89PNG")):
            self.assertEqual(self.script(picture).returncode, 0)
            self.assertTrue((self.folder / picture).read_bytes().startswith(start))
        self.assert_fails("must end in .svg or .png", "out.txt")

    def test_missing_cases_and_counters_are_named(self):
        self.save(LATENCIES)
        self.assert_fails("no pageable/blocking/* case")
        self.save([run_of("pageable/blocking/up/1GiB", raw_GBps=5)])
        self.assert_fails("lacks the counter link_GBps")
        self.save(RATES)
        self.assert_fails("no yield/* or urgent/* case")
        self.assertEqual(self.script("out.svg", "--only", "rate").returncode, 0)

    def test_other_files_are_refused(self):
        self.assert_fails("No such file")
        for text in ('{"benchmarks": [', "[]"):
            self.results.write_text(text)
            self.assert_fails("is not Google Benchmark's JSON")


if __name__ == "__main__":
    unittest.main()
