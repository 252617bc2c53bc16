"""The manual's own lines, in each real shell."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from hostler import __version__
from hostler.cli import main
from tests.support.programs import require

MANUAL = (Path(__file__).parents[1] / "docs/operating.md").read_text()
# What each shell does when Tab is pressed after `hostler agent dr`.
SCRIPTS = {
    "bash": "{}; COMP_WORDS=(hostler agent dr) COMP_CWORD=2; "
    "_hostler_completion hostler; echo $COMPREPLY",
    "zsh": "autoload compinit; compinit -uD; {}; "
    "words=(hostler agent dr) CURRENT=3; "
    "_describe() {{ echo ${{(P)3}} }}; $_comps[hostler]",
    "fish": "{}; complete --do-complete 'hostler agent dr'",
}


@pytest.mark.parametrize("shell", SCRIPTS)
@pytest.mark.system
def test_a_shell_completes_a_command(shell, tmp_path):
    (line,) = re.findall(rf"^(.*={shell}_source .*?) +#", MANUAL, re.MULTILINE)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    argv, env = (
        [require(shell), "-c", SCRIPTS[shell].format(line)],
        {"PATH": path, "HOME": tmp_path},
    )
    result = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60)
    assert result.stdout.startswith("drain"), result.stderr


def test_the_version_is_printed():
    assert CliRunner().invoke(main, ["--version"]).stdout == f"hostler, version {__version__}\n"
