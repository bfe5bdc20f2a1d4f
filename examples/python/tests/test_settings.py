"""`configure`, `stats` and the version."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import cuferry

CONFIGURING = """
import sys
import cuferry

cuferry.configure(workers=3, staging_bytes=8 << 20)
cuferry.prepare(0)
totals = cuferry.stats()
print(totals["workers"], 4 << 20 < totals["pinned_bytes"] < 10 << 20, "torch" in sys.modules)
try:
    cuferry.configure(workers=1)
except RuntimeError as error:
    print(error)
"""


def test_settings_hold_from_the_first_call_on(cuda):
    output = subprocess.check_output([sys.executable, "-c", CONFIGURING], text=True, timeout=60)
    assert output.splitlines() == [
        "3 True False",
        "configure must come before any other call of cuferry",
    ]


@pytest.mark.parametrize("setting", [{"workers": -1}, {"workers": 1000}, {"staging_bytes": 1}])
def test_a_setting_out_of_range_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        cuferry.configure(**setting)


def test_the_version_is_the_package_s():
    with open(Path(__file__).parents[1] / "pyproject.toml", "rb") as file:
        assert cuferry.__version__ == tomllib.load(file)["project"]["version"]
