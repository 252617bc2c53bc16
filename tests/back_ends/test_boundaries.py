"""The engine names no back end, and import-linter's contracts about back ends can fail."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hostler import registry

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src/hostler"
# These names are ordinary words too, so they count only as a whole string or a key's prefix.
ORDINARY = {"agents", "container", "process"}


def names_in(text):
    names = {*registry.PROVIDERS, *registry.DRIVERS, *registry.STORES, "aws"}
    patterns = [
        rf"""["'`]{name}["'`]|\b{name}\.(?!md\b)[a-z]"""
        if name in ORDINARY
        else rf"(?:(?<![A-Za-z])(?i:{name})|(?<=[a-z]){name.title()})(?![a-z])"
        for name in sorted(names)
    ]
    return re.findall("|".join(patterns), text)


@pytest.mark.parametrize("folder", ["core", "coordinator", "config"])
def test_the_engine_names_no_back_end(folder):
    found = {
        str(path.relative_to(SOURCE)): names_in(path.read_text())
        for path in (SOURCE / folder).rglob("*.py")
    }
    assert found
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "line",
    [
        'if machine.provider == "agents":',
        "if agent.driver == 'process':",
        "class Ec2Needs:",
        "class UsesQemu:",
        "MAX_TART_GUESTS = 2",
        "# DynamoDB is slow.",
        '"Set agents.labels."',
    ],
)
def test_a_name_is_found_however_it_is_written(line):
    assert names_in(line)


def test_ordinary_words_are_not_names():
    assert names_in("START = restart(Container)  # This process lets go of its agents.") == []


PLANTED = {
    "coordinator/loop.py": "hostler.aws.tags",
    "app/leader_term.py": "hostler.providers.agents.provider",
    "doctor/host.py": "hostler.agent.drivers.process.images",
    "web/metrics.py": "hostler.stores.sqlite.schema",
    "providers/ec2/launching/launcher.py": "hostler.providers.agents.settings",
    "agent/drivers/qemu/disks.py": "hostler.agent.drivers.tart.network",
    "stores/sqlite/lease.py": "hostler.stores.dynamodb.records",
}


@pytest.mark.system
def test_the_contracts_refuse_each_kind_of_import(tmp_path):
    shutil.copytree(SOURCE, tmp_path / "hostler", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for path, module in PLANTED.items():
        with (tmp_path / "hostler" / path).open("a") as file:
            file.write(f"import {module}\n")
    linter = Path(sys.executable).with_name("lint-imports")
    done = subprocess.run([linter], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode
    for path, module in PLANTED.items():
        importer = "hostler." + path.removesuffix(".py").replace("/", ".")
        assert f"{importer} -> {module}" in " ".join(done.stdout.split())
