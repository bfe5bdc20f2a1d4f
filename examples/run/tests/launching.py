"""Runs programs with and without cuferry-run. CTest passes the paths in the environment."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

LAUNCHER = os.environ["LAUNCHER"]


def library(name):
    return os.path.join(os.environ["LIBRARIES"], f"lib{name}.so")


def run(*command, check=True, cwd=None, **variables):
    done = subprocess.run(
        [str(word) for word in command],
        env=os.environ | variables,
        cwd=cwd,
        capture_output=True,
        text=True,
        check=False,
        timeout=120,
    )
    assert not check or done.returncode == 0, f"{command}: {done.returncode}\n{done.stderr}"
    return done


def reports_of(*command, **variables):
    """The program's output, and the report of each of its processes."""
    with tempfile.TemporaryDirectory() as folder:
        output = run(LAUNCHER, f"--report={folder}/copies.json", *command, **variables).stdout
        return output, [json.loads(path.read_text()) for path in Path(folder).iterdir()]


def count(report, column="calls", **wanted):
    """The sum of a column over the rows that have these values."""
    return sum(row[column] for row in report["copies"] if wanted.items() <= row.items())
