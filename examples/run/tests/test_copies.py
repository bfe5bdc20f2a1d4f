"""Programs that copy, on the stand-in for the driver or on a GPU."""

import os
import sys
import unittest
from pathlib import Path

from launching import LAUNCHER, count, library, reports_of, run

SCENARIOS = os.environ["SCENARIOS"]
STAND_IN = os.environ.get("STAND_IN")
MIB = 1 << 20
THP = Path("/sys/kernel/mm/transparent_hugepage/enabled")

# It keeps the driver out of the global scope, as most programs that load it themselves do.
BY_CTYPES = """
import ctypes as c, os, sys
driver = c.CDLL(sys.argv[1])
def call(name, *arguments):
    found = c.c_void_p()
    assert driver.cuGetProcAddress_v2(name, c.byref(found), 12000, c.c_uint64(0), None) == 0
    assert c.CFUNCTYPE(c.c_int, *[c.c_void_p] * len(arguments))(found.value)(*arguments) == 0
context, device, size = c.c_void_p(), c.c_void_p(), c.c_size_t(8 << 20)
if hasattr(driver, "cuInit"):
    driver.cuInit(0)
call(b"cuDevicePrimaryCtxRetain", c.byref(context), 0)
call(b"cuCtxPushCurrent", context)
call(b"cuMemAlloc", c.byref(device), size.value)
data, back = os.urandom(size.value), c.create_string_buffer(size.value)
assert driver.cuMemcpyHtoD_v2(device, data, size) == driver.cuMemcpyDtoH_v2(back, device, size) == 0
assert back.raw == data
os.chdir("/")
"""

THROUGH_A_LIBRARY = """
# ctypes would have the library bound at once.
dlopen = c.CDLL(None).dlopen
dlopen.restype = c.c_void_p
handle = dlopen(sys.argv[2].encode(), os.RTLD_LAZY)
assert c.CDLL("", handle=handle).round_trip(back, device, size) == 1
assert back.raw == data
"""


class Copies(unittest.TestCase):
    def compare(self, *scenario):
        """Runs a scenario without cuferry-run, with it, and with a report, which it returns."""
        expected = run(SCENARIOS, *scenario).stdout
        done = run(LAUNCHER, SCENARIOS, *scenario)
        self.assertEqual((done.stdout, done.stderr), (expected, ""))
        self.output, (report,) = reports_of(SCENARIOS, *scenario)
        self.assertEqual(self.output, expected)
        return report

    def test_every_call_is_caught_however_it_is_found(self):
        for way in ("global", "dlsym", "proc_address", "proc_address_11"):
            with self.subTest(way):
                report = self.compare("every_call", way)
                self.assertEqual(count(report, by="cuferry"), int(self.output))
                self.assertGreaterEqual(int(self.output), 36)

    def test_a_driver_that_is_loaded_privately_is_caught(self):
        _, (report,) = reports_of(sys.executable, "-c", BY_CTYPES, STAND_IN or "libcuda.so.1")
        self.assertEqual(count(report, "bytes", by="cuferry"), 16 * MIB)

    def test_a_library_that_is_loaded_later_and_links_to_the_driver_is_caught(self):
        program = [sys.executable, "-c", BY_CTYPES + THROUGH_A_LIBRARY, STAND_IN or "libcuda.so.1"]
        for name in ("bound_lazily", "bound_at_once"):
            with self.subTest(name):
                _, (report,) = reports_of(*program, library(name))
                self.assertEqual(count(report, "bytes", by="cuferry"), 32 * MIB)

    @unittest.skipIf(STAND_IN, "the model's runtime does not go through the driver's library")
    def test_the_static_runtime_is_caught(self):
        self.assertEqual(count(self.compare("through_runtime"), by="cuferry"), 4)

    def test_an_upload_does_not_block_where_the_driver_would_not(self):
        report = self.compare("held_uploads")
        self.assertEqual((count(report, by="cuferry"), count(report, reason="would_wait")), (1, 4))

    def test_copies_keep_their_place_on_both_default_streams(self):
        report = self.compare("order")
        self.assertEqual(count(report, by="cuferry"), 3)
        # Two of them have waited a tenth of a second for earlier work, which is not their time.
        self.assertEqual(count(report, "timed_calls", by="cuferry"), 3)
        waited = count(report, "seconds_in_calls", by="cuferry")
        self.assertLess(count(report, "seconds", by="cuferry"), waited - 0.05)

    def test_small_pinned_and_device_copies_are_left_alone_and_reported(self):
        report = self.compare("left_alone")
        self.assertEqual(
            [
                (row["direction"], row["memory"], row["reason"], row["bytes"], row["timed_calls"])
                for row in report["copies"]
            ],
            [
                ("upload", "pinned", "not_pageable", 4 * MIB, 1),
                ("download", "pageable", "small", 1000, 1),
                ("on_device", "device", "not_pageable", 4 * MIB, 1),
            ],
        )
        table = run(LAUNCHER, "--report", SCENARIOS, "left_alone").stderr
        self.assertRegex(table, r"\nupload +pinned +1 to 16 MiB +1 +4\.194 .* driver: not_pageable")

    def test_errors_are_the_drivers_own(self):
        report = self.compare("errors")
        self.assertEqual((count(report, by="cuferry"), count(report, "bytes")), (2, 8 * MIB))

    def test_a_capture_gets_its_copy_and_survives_others(self):
        report = self.compare("graphs")
        self.assertEqual((count(report, by="cuferry"), count(report, reason="captured")), (2, 1))

    def test_frees_beside_copies(self):
        self.assertGreater(count(self.compare("frees"), by="cuferry"), 60)

    def test_resets_with_a_copy_in_flight(self):
        self.assertGreaterEqual(count(self.compare("resets"), by="cuferry"), 6)

    def test_forks_beside_copies_and_only_the_parent_reports(self):
        self.assertGreaterEqual(count(self.compare("forks"), by="cuferry"), 22)

    @unittest.skipIf(STAND_IN, "the model does not know of forks")
    def test_a_forked_child_gets_the_drivers_error(self):
        self.compare("copy_in_child")
        self.assertNotEqual(int(self.output), 0)

    def test_exit_beside_copies(self):
        for _ in range(3):
            self.assertGreaterEqual(count(self.compare("exit"), by="cuferry"), 2)

    def test_copies_may_come_under_the_loaders_lock(self):
        copying = library("copying_library")
        # Until the constructor has ended, cuferry can't be loaded.
        self.assertEqual(count(self.compare("load_library", copying), by="cuferry"), 2)
        self.assertEqual(count(self.compare("copy_and_load_library", copying), by="cuferry"), 7)
        run(LAUNCHER, SCENARIOS, "copy_and_load_library", copying, OMP_PROC_BIND="true")

    def test_the_report_has_the_first_copies_and_the_last(self):
        self.assertEqual(count(self.compare("first_and_last")), 9)

    @unittest.skipUnless(
        THP.exists() and "[madvise]" in THP.read_text(), "no huge pages on request"
    )
    def test_only_a_block_of_mallocs_gets_huge_pages_and_only_for_the_copy(self):
        for source in ("mapping", "heap"):
            self.assertEqual(int(run(SCENARIOS, "remaps", source).stdout), 0)
            self.assertGreater(int(run(LAUNCHER, SCENARIOS, "remaps", source).stdout), 0)

    def test_another_wrapper_of_a_copy_call_gets_its_turn_in_either_order(self):
        other = library("interposer")
        ours = run(LAUNCHER, "printenv", "LD_PRELOAD").stdout.strip()
        for preloads in (f"{other}:{ours}", f"{ours}:{other}"):
            done = run(SCENARIOS, "left_alone", LD_PRELOAD=preloads)
            self.assertEqual(done.stdout, "wrapped cuMemcpyDtoH\n")

    def test_the_settings(self):
        def workers(**variables):
            return int(run(LAUNCHER, SCENARIOS, "workers", **variables).stdout)

        self.assertEqual(workers(CUFERRY_RUN_WORKERS="3", CUFERRY_RUN_STAGING_MIB="2"), 3)
        self.assertEqual(workers(CUFERRY_RUN_WORKERS="3", CUFERRY_RUN_OFF="1"), 0)
        output, (report,) = reports_of(SCENARIOS, "workers", CUFERRY_RUN_OFF="1")
        self.assertEqual((output, count(report, reason="off")), ("0\n", 2))

    def test_a_bad_setting_of_a_child_leaves_its_copies_to_the_driver(self):
        done = run(LAUNCHER, "env", "CUFERRY_RUN_WORKERS=x", SCENARIOS, "workers")
        self.assertEqual((done.stdout, done.stderr.count("must be a whole number")), ("0\n", 1))

    def test_each_process_has_a_report_of_its_own(self):
        _, reports = reports_of("sh", "-c", '"$0" left_alone; "$0" left_alone', SCENARIOS)
        self.assertEqual(len({report["pid"] for report in reports}), 2)


if __name__ == "__main__":
    # Without a driver, the program can't even be loaded.
    if not STAND_IN and run(SCENARIOS, "left_alone", check=False).returncode in (4, 127):
        sys.exit(4 if os.environ.get("CUFERRY_REQUIRE_GPU", "0") in ("", "0") else "no GPU")
    unittest.main()
