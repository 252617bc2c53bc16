"""The released commands, API, keys and examples. Anything may be added, and nothing taken away."""

import json
import os
from subprocess import PIPE

import pytest

from tests.released import configs, internals, recorded, surface
from tests.support.forked import fork

EXPECTED = recorded.document("configs.json")


async def hostler(*words, env=os.environ):
    process = await fork(*words, env=env, stdout=PIPE, stderr=PIPE)
    out, err = await process.communicate()
    assert process.returncode == 0, err.decode()
    return out.decode()


@pytest.fixture(scope="module")
def laid_out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs").resolve()
    return folder, os.environ | configs.lay_out(folder)


async def test_every_command_and_option_still_exists():
    assert recorded.lines("commands.txt") - await surface.commands(hostler) == set()


async def test_every_route_parameter_and_field_is_still_in_the_api():
    document = json.loads(await hostler("openapi"))
    assert recorded.lines("api.txt") - surface.api(document) == set()


async def test_every_key_is_still_in_the_schema():
    schema = json.loads(await hostler("check", "--schema"))
    assert recorded.lines("keys.txt") - surface.fields(schema, schema) == set()


@pytest.mark.parametrize("name", EXPECTED)
async def test_a_file_still_loads_and_means_the_same(laid_out, name):
    folder, env = laid_out
    shown = await hostler("check", "--json", "--config", str(folder / name), env=env)
    shown = json.loads(shown.replace(str(folder), "$FOLDER"))
    assert recorded.losses(EXPECTED[name]["check"], shown) == []


@pytest.mark.parametrize("name", [name for name in EXPECTED if "spec_hashes" in EXPECTED[name]])
def test_an_upgrade_replaces_no_machine(laid_out, name):
    folder, env = laid_out
    assert internals.outdated(folder / name, env, EXPECTED[name]["spec_hashes"]) == []
