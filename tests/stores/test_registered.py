"""A store of the test's own, added with one line in the registry."""

import asyncio
import runpy
import sys
import textwrap
from importlib.util import find_spec

import pytest
from click.testing import CliRunner

from hostler import app, registry
from hostler.app import changes
from hostler.app.service import Service
from hostler.config import load
from hostler.core.model.jobs import Job
from hostler.doctor import examine
from tests.support.serve import ON_DEMAND
from tests.support.waiting import until

PACKAGE = {
    "__init__": "",
    "settings": """
        from typing import Annotated
        from hostler.config import secrets
        from hostler.config.fields import Table, Twinned, key
        from hostler.core.model.secret import Secret

        class SETTINGS(Table):
            password: Annotated[Secret, Twinned(secrets.verbatim)] = key(..., "It opens the vault.")
    """,
    "wiring": """
        from collections import defaultdict
        from contextlib import asynccontextmanager, closing
        from tests.fakes.store import Disk, MemoryStore

        DISKS = defaultdict(Disk)

        @asynccontextmanager
        async def open_store(config, clock):
            with closing(MemoryStore(DISKS[config.store.own.password.reveal()])) as store:
                yield store
    """,
    "flags": """
        import click

        OPTIONS = [click.option("--vault-password-env")]
    """,
    "wizard": """
        from hostler.config import secrets
        from hostler.config.prompts import Key

        def ask(asker, setup):
            password = asker.secret("vault-password", "The vault's password", secrets.verbatim)
            return setup.adding("store", Key("password", password))
    """,
    "doctor": """
        from hostler.core.checks import Check, ok

        def checks(examination):
            async def work():
                return ok("The vault opens.")

            return [Check("store", "", work)]
    """,
}


@pytest.fixture
def configure(serve, tmp_path, monkeypatch):
    (tmp_path / "vault").mkdir()
    for name, source in PACKAGE.items():
        (tmp_path / f"vault/{name}.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(registry.STORES, "vault", "vault")

    def configure(password="sesame", more=""):
        store = f'[store]\nkind = "vault"\npassword = "{password}"'
        serve.configure(ON_DEMAND, store, more, slots=0)
        return load(serve.config, serve.env)

    yield configure
    for name in [name for name in sys.modules if name.partition(".")[0] == "vault"]:
        del sys.modules[name]


async def test_the_coordinator_leads_on_it_and_keeps_a_job_there(serve, configure):
    stopping = asyncio.Event()
    async with app.assemble(config := configure()) as replica, asyncio.TaskGroup() as tasks:
        tasks.create_task(Service(replica, config).run(until=stopping))
        job = serve.queue()
        disk = sys.modules["vault.wiring"].DISKS["sesame"]
        await until(lambda: (Job, str(job.id)) in disk.records)
        stopping.set()
    assert not list(config.state_dir.glob("hostler.db*"))


async def test_doctor_runs_its_checks(configure):
    findings = await examine(configure(), lambda: None)
    assert [each.message for each in findings if each.check == "store"] == ["The vault opens."]


def test_init_asks_its_questions_and_keeps_its_secret_out_of_the_file(configure, tmp_path):
    # The command collects its options as it is imported, so this takes a new copy of it.
    init = runpy.run_path(find_spec("hostler.cli.init").origin)["init"]
    path = tmp_path / "new/hostler.toml"
    flags = "--scope acme --token-env TOKEN --machines process --expose-secrets --store vault"
    result = CliRunner().invoke(
        init,
        [*flags.split(), "--vault-password-env", "WORD", "--config", str(path)],
        env={"TOKEN": "ghp_" + "t" * 36, "WORD": "sesame"},
    )
    assert result.exit_code == 0, result.output
    store = load(path, {}).store
    assert (store.kind, store.own.password.reveal()) == ("vault", "sesame")
    assert "sesame" not in path.read_text()


def test_a_change_to_its_secret_or_to_a_section_needs_a_restart(configure):
    assert changes.needing_restart(configure(), configure()) == []
    assert changes.needing_restart(configure(), configure("other")) == ["[store]"]
    assert changes.needing_restart(configure(), configure(more='[aws]\ntable = "mail"')) == [
        "[aws]"
    ]
