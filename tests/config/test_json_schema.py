import json
import tomllib

import pytest
from click.testing import CliRunner
from jsonschema import Draft7Validator

from hostler.cli import main
from hostler.config.reference import SHIPPED, json_schema
from tests.config.test_docs import ROOT

SCHEMA = json.loads(json_schema())


def complaints(text):
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(tomllib.loads(text))]


def test_the_shipped_copy_is_current():
    is_current = json.loads(SHIPPED.read_text(encoding="utf-8")) == SCHEMA
    assert is_current, "a key changed: run `make schema`"


def test_check_prints_a_valid_schema_and_needs_no_file(path):
    result = CliRunner().invoke(main, ["check", "--schema", "--config", str(path)])
    assert (result.exit_code, result.stdout) == (0, SHIPPED.read_text(encoding="utf-8"))
    Draft7Validator.check_schema(json.loads(result.stdout))


def test_every_example_is_valid():
    found = {str(it): complaints(it.read_text("utf-8")) for it in ROOT.glob("examples/**/*.toml")}
    assert found
    assert not any(found.values()), found


def test_the_other_spellings_that_load_are_valid(load, path):
    pool = 'max = "${MAX}"\nsudo = "False"\nregistration = " JIT"\nidle_timeout = 0\nscope = "a, b"'
    load(pool=pool, env={"MAX": "3"})
    assert complaints(path.read_text()) == []


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[githbu]", "githbu"),
        ('[github]\nscoep = "acme"', "scoep"),
        ('[[pools]]\nlables = ["a"]', "lables"),
        ('[[pools]]\nec2 = { launch_template = "t", sopt = true }', "sopt"),
        ("[[runners]]\ncount = 1\nmin = 1", "min"),
        ("[agent]\nslots = 2", "driver"),
        ("[pools]", "array"),
        ("[[pools]]\nlabels = [1]", "string"),
    ],
)
def test_a_wrong_key_or_shape_is_not(text, named):
    (complaint,) = complaints(text)
    assert f"'{named}'" in complaint


def test_a_key_has_its_description_and_its_choices():
    spot = SCHEMA["definitions"]["Ec2Needs"]["properties"]["spot"]
    assert spot["description"].startswith("Default: `false`. `true` tries spot")
    assert {"enum": [True, False, "only"]} in spot["anyOf"]
