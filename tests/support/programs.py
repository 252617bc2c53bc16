"""Programs that some tests need and a machine may lack."""

import os
import shutil
import subprocess

import pytest

in_quick_test = False  # `tests/conftest.py` sets this for each test.


def require(program, *probe):
    """Return the program's path, or skip. Under `.ci/run`, which installs them all, fail."""
    assert not in_quick_test, f"this test needs {program}: mark it with pytest.mark.system"
    path = shutil.which(program)
    # A version manager's shim is on the PATH even when the program behind it is not.
    if path and (not probe or subprocess.run([path, *probe], capture_output=True).returncode == 0):
        return path
    return unavailable(f"{program} is not installed")


def unavailable(reason):
    if os.environ.get("HOSTLER_TEST_REQUIRE_PROGRAMS"):
        pytest.fail(reason)
    pytest.skip(reason)
