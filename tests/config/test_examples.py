"""The files in examples/, and the guides that lead to them."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
import trustme

from hostler import config
from hostler.cli import main
from hostler.cli.init import MACHINES
from hostler.cli.wizard.questions import interview
from hostler.config.prompts import Asker
from hostler.providers.agents.settings import AgentNeeds
from tests.config.pem import as_pem
from tests.fakes.world import World
from tests.support.virtual import virtual_time

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted(str(it.relative_to(ROOT / "examples")) for it in ROOT.glob("examples/**/*.toml"))
GUIDES = {
    "company": "company.toml",
    "ios-team": "ios-team/hostler.toml",
    "maintainer": "maintainer.toml",
}
ENVIRON = {"WEBHOOK_SECRET": "s", "SUBNETS": "subnet-0123456789abcdef0,subnet-0123456789abcdef1"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, rsa_key):
    """Has every file that an example names."""
    folder = tmp_path_factory.mktemp("examples")
    (folder / "hostler-secrets").mkdir()
    key, authority = as_pem(rsa_key), trustme.CA().cert_pem.bytes().decode()
    for name, text in {
        "app.pem": key,
        "corp-ca.pem": authority,
        "pve-root-ca.pem": authority,
        "hostler-secrets/app-123456.pem": key,
        "hostler-secrets/webhook-secret": "s\n",
        "hostler-secrets/proxmox-token": "ci@pve!hostler=01234567-89ab-cdef-0123-456789abcdef\n",
    }.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def loaded(folder):
    def load(name):
        path = Path(shutil.copy(ROOT / "examples" / name, folder / "example.toml"))
        return (config.load_host if config.is_host_file(path) else config.load)(path, ENVIRON)

    return {name: load(name) for name in EXAMPLES}


def text_of(guide):
    return (ROOT / f"docs/guides/{guide}.md").read_text(encoding="utf-8")


def commands_in(guide):
    """Each `hostler` line, as the command itself parses it."""
    text = text_of(guide).replace("\\\n", "").replace("$SUBNETS", ENVIRON["SUBNETS"])
    for line in re.findall(r"^ +hostler ([^>\n]*)", text, re.MULTILINE):
        command, words = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        yield command.make_context(command.name, words)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_loads_without_a_warning(loaded, name):
    assert loaded[name].warnings == ()


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guides_commands_parse_and_its_init_starts_its_example(
    guide, loaded, folder, monkeypatch
):
    monkeypatch.chdir(folder)
    commands = {each.info_name: each.params for each in commands_in(guide)}
    assert {"init", "doctor", "serve", "explain"} <= set(commands)
    own = ("path", "port", "wait_s", "no_input", "force")
    flags = {name: value for name, value in commands["init"].items() if name not in own}
    answers, example = interview(Asker(flags, interactive=False), MACHINES), loaded[GUIDES[guide]]
    assert answers.scope == example.github.scopes[0]
    assert answers.public == example.pools[0].allow_public
    assert bool(answers.webhook_secret) == bool(example.github.webhook_secret)
    server = {key.name: key.value for key in answers.setup.tables.get("server", ())}
    assert (answers.public_url or server.get("url", "")) in ("", example.server.url)


@pytest.mark.parametrize(
    ("guide", "repository", "pools"),
    [
        ("company", "acme/api", ["build", "arm", "release"]),
        ("company", "acme-labs/model", ["build", "arm"]),
        ("ios-team", "acme/app", ["macos", "linux"]),
        ("maintainer", "ada/widget", ["linux-x64"]),
    ],
)
@virtual_time
async def test_a_guides_workflow_runs_in_the_intended_pools(loaded, guide, repository, pools):
    example = loaded[GUIDES[guide]]
    world = World(*example.pools, poll_s=example.timing.poll_s)
    world.providers = {example.pools[0].providers[0]: world.provider}
    for name in ("acme-labs/model", "acme/app", "ada/widget"):
        world.github.add_repository(name, public=name == "ada/widget")
    if not example.github.webhook_secret:
        world.delays = lambda action, job: []
    wanted = re.findall(r"runs-on: \[(.*)\]", text_of(guide))[: len(pools)]
    async with world:
        jobs = [world.queue(10, labels.split(", "), repository) for labels in wanted]
        await world.finish(*jobs, within=120)
        await world.until(lambda: len(world.ended) >= len(jobs))
        served_by = {machine.job_id: machine.pool for machine in world.ended}
        assert [served_by[job.id] for job in jobs] == pools


def test_each_of_the_ios_teams_pools_has_its_own_hosts_and_capacity_for_its_max(loaded):
    hosts = [loaded[f"ios-team/{name}.toml"].agent for name in ("mac", "mac", "mac", "proxmox")]
    for pool in loaded["ios-team/hostler.toml"].pools:
        assert (
            sum(host.slots for host in hosts if AgentNeeds.of(pool).labels <= host.labels)
            == pool.max
        )


def test_only_the_companys_releases_stay_off_spot(loaded):
    assert {pool.name: pool.needs["ec2"].markets[0] for pool in loaded["company.toml"].pools} == {
        "build": "spot",
        "arm": "spot",
        "release": "on-demand",
    }
