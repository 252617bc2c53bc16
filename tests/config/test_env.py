from string import Template

import pytest

from hostler import config
from hostler.core.profile import profile
from hostler.core.spec_hash import spec_hash

MACHINE = {"HOME": "/home/runner", "PATH": "/bin", "USER": "runner"}
COORDINATOR = {"HOME": "/root", "PATH": "/sbin", "TOKEN": "pa$HOME$$x"}


@pytest.fixture
def jobs_get(load):
    def jobs_get(text):
        loaded = load(pool=text, env=COORDINATOR)
        templates = profile(loaded.pools[0], loaded).job_env
        return {name: Template(text).substitute(MACHINE) for name, text in templates.items()}

    return jobs_get


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ('" Mixed Case "', " Mixed Case "),
        ('""', ""),
        ("3", "3"),
        ("3.10", "3.10"),
        ("true", "true"),
        ('"a\\nb"', "a\nb"),
        ('"/opt/bin:$PATH"', "/opt/bin:/bin"),
        ('"${HOME}/go:$HOME/$USER"', "/home/runner/go:/home/runner/runner"),
        ('"$${HOME} $HOMELY $1 $$ $"', "${HOME} $HOMELY $1 $$ $"),
        ('"${TOKEN}"', "pa$HOME$$x"),
        ('"$USER${TOKEN}"', "runnerpa$HOME$$x"),
    ],
)
def test_a_value_reaches_jobs_as_it_was_meant(jobs_get, typed, meant):
    assert jobs_get(f"env = {{ Name = {typed} }}") == {"Name": meant}


@pytest.mark.parametrize("text", ['env.TZ = "UTC"', '[pools.env]\nTZ = "UTC"'])
def test_it_may_be_a_table_of_its_own(jobs_get, text):
    assert jobs_get(text) == {"TZ": "UTC"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('env = ["A=hunter2"]', 'env: must be a table, such as { TZ = "UTC"'),
        ('env = { "A=hunter2" = "" }', "has a name that starts 'A='"),
        ('env = { "A=hunter2" = [] }', "must be a string"),
        ('env = { 1A = "hunter2" }', "no digit first"),
        ('env = { a.b = "hunter2" }', "env.a: must be a single value"),
        ('env = { A = ["hunter2"] }', "env.A: must be a string"),
        ("env = { A = 2026-01-01 }", "put it in quotes"),
        ('env = { A = "hunter2\\u0000" }', "env.A: holds bytes that are not text"),
        ('env = { A = "hunter2${UNSET}" }', "env.A: the environment variable UNSET is not set"),
        ('env = { ACTIONS_RUNNER_INPUT_TOKEN = "hunter2" }', "how Hostler registers"),
        pytest.param(f'env.A = "{"hunter2" * 10_000}"', "larger than 64 KiB", id="long"),
        ('env = {\n A = "hunter2"\n}', "keep a { table } on one line"),
        ('environment = { A = "hunter2" }', "did you mean env?"),
    ],
)
def test_a_mistake_is_named_without_its_value(refusal, text, said):
    message = refusal(pool=text)
    assert said in message
    assert "hunter2" not in message


def test_a_change_drifts_machines_and_a_new_order_does_not(load):
    def fingerprint(text):
        loaded = load(pool=text)
        return spec_hash(loaded.pools[0], "agents", loaded)

    assert fingerprint("env = {}") == fingerprint("")
    assert fingerprint("env = { A = 1, B = 2 }") == fingerprint('env = { B = "2", A = 1 }')
    assert len({fingerprint(text) for text in ("", "env.A = 1", "env.A = 2", "env.B = 1")}) == 4


def test_planning_needs_none_of_its_secrets(load, path):
    load(pool='env.A = "${TOKEN}"', env=COORDINATOR)
    assert config.load_pools(path, {})[0].env == ()
