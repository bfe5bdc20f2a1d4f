"""The launcher, and programs that never use CUDA."""

import os
import re
import shutil
import signal
import sys
import tempfile
import unittest
from pathlib import Path

from launching import LAUNCHER, library, reports_of, run


class Launcher(unittest.TestCase):
    def refuses(self, arguments, status, message, **variables):
        done = run(LAUNCHER, *arguments, check=False, **variables)
        self.assertEqual((done.returncode, done.stdout), (status, ""))
        self.assertIn(message, done.stderr)

    def test_the_program_keeps_its_arguments(self):
        words = ["--help", "", "two words", "--report", "--"]
        for separator in ([], ["--"]):
            done = run(LAUNCHER, *separator, "printf", "<%s>", *words)
            self.assertEqual(done.stdout, "".join(f"<{word}>" for word in words))

    def test_the_program_keeps_its_exit_status_and_its_signals(self):
        self.assertEqual(run(LAUNCHER, "sh", "-c", "exit 42", check=False).returncode, 42)
        killed = run(LAUNCHER, "sh", "-c", "kill -TERM $$", check=False)
        self.assertEqual(killed.returncode, -signal.SIGTERM)

    def test_help_and_version(self):
        self.assertIn("--report=FILE", run(LAUNCHER, "--help").stdout)
        self.assertRegex(run(LAUNCHER, "--version").stdout, r"^cuferry-run \d+\.\d+\.\d+\n$")

    def test_each_mistake_is_named(self):
        self.refuses(["no-such-program"], 127, "can't run no-such-program: No such file")
        self.refuses(["/dev/null"], 126, "can't run /dev/null: Permission denied")
        self.refuses([], 125, "name a program")
        self.refuses(["--fast", "true"], 125, "no option --fast")
        self.refuses(["--report=", "true"], 125, "needs the name of a file")
        self.refuses(["--report=/no/such/folder/a.json", "true"], 125, "in /no/such/folder")
        for value in ("many", "-1", "257", "4 "):
            self.refuses(["true"], 125, "CUFERRY_RUN_WORKERS is", CUFERRY_RUN_WORKERS=value)

    def test_a_program_without_cuda_gets_one_small_library_and_no_thread(self):
        def libraries(*prefix):
            return set(re.findall(r"[^/]+\.so\S*", run(*prefix, "cat", "/proc/self/maps").stdout))

        self.assertEqual(libraries(LAUNCHER, "--report") - libraries(), {"libcuferry-run.so"})
        self.assertRegex(run(LAUNCHER, "cat", "/proc/self/status").stdout, r"Threads:\s+1\n")
        self.assertEqual(reports_of("sh", "-c", "echo a | cat"), ("a\n", []))

    def test_the_driver_does_not_seem_to_be_loaded(self):
        program = "import ctypes; print(hasattr(ctypes.CDLL(None), 'cuMemcpyAsync'))"
        self.assertEqual(run(LAUNCHER, sys.executable, "-c", program).stdout, "False\n")

    def test_a_library_keeps_its_own_uses_of_the_drivers_names(self):
        program = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).has_its_own_names())"
        done = run(LAUNCHER, sys.executable, "-c", program, library("own_names"))
        self.assertEqual(done.stdout, "1\n")

    def test_other_preloaded_libraries_find_the_next_definition_in_either_order(self):
        program = [sys.executable, "-c", "import os; print(os.getppid())"]
        expected = f"wrapped getppid\n{os.getpid()}\n"
        other = library("interposer")
        ours = run(LAUNCHER, "printenv", "LD_PRELOAD").stdout.strip()
        self.assertEqual(run(LAUNCHER, *program, LD_PRELOAD=other).stdout, expected)
        self.assertEqual(run(*program, LD_PRELOAD=f"{ours}:{other}").stdout, expected)

    def test_nested_launchers_preload_once(self):
        once = run(LAUNCHER, "printenv", "LD_PRELOAD").stdout
        self.assertEqual(run(LAUNCHER, LAUNCHER, "printenv", "LD_PRELOAD").stdout, once)

    def test_a_compiler_and_its_sanitized_program_run(self):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "a.c").write_text("int main(void) { return 0; }")
            run(LAUNCHER, os.environ["C_COMPILER"], "-fsanitize=address", "a.c", cwd=folder)
            done = run(LAUNCHER, "./a.out", cwd=folder, ASAN_OPTIONS="detect_leaks=0")
            self.assertEqual(done.stderr, "")

    def test_a_moved_install_works_also_through_a_link_and_with_spaces(self):
        with tempfile.TemporaryDirectory() as folder:
            first, moved, link = (Path(folder, name) for name in ("first", "my tools", "link"))
            install = [os.environ["CMAKE"], "--install", os.environ["BUILD_FOLDER"]]
            run(*install, "--component", "run", "--prefix", first)
            first.rename(moved)
            link.symlink_to(moved / "bin/cuferry-run")
            workers = run(link, os.environ["SCENARIOS"], "workers", CUFERRY_RUN_WORKERS="2")
            self.assertEqual((workers.stdout, workers.stderr), ("2\n", ""))

            next(moved.rglob("libcuferry-run-engine.so")).unlink()
            workers = run(link, os.environ["SCENARIOS"], "workers")
            self.assertEqual(workers.stdout, "0\n")
            self.assertIn("all copies are left to the driver", workers.stderr)

            shutil.rmtree(next(moved.rglob("libcuferry-run.so")).parent)
            self.assertIn("is missing", run(link, "true", check=False).stderr)


if __name__ == "__main__":
    unittest.main()
