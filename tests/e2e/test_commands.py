import json
import subprocess
import sys

import pytest
import trustme

from tests.support.serve import ON_DEMAND
from tests.support.waiting import until


@pytest.fixture
def serve(serve):
    """Each command starts in a fresh Python, so it must import all that it needs."""
    serve.forks = False
    return serve


async def test_check_validates_offline(serve):
    serve.configure(ON_DEMAND)
    code, out, _ = await serve.cli("check")
    assert (code, "Windows is not supported" in out) == (0, True)
    _, out, _ = await serve.cli("check", "--json")
    assert [pool["name"] for pool in json.loads(out)["pools"]] == ["linux"]
    assert not serve.github.requests
    assert not (serve.folder / ".hostler").exists()


async def test_a_bad_configuration_exits_2_with_the_file_the_key_and_the_mend(serve):
    serve.configure(ON_DEMAND + "idle_timout = 5")
    for command in ("check", "serve"):
        code, _, err = await serve.cli(command)
        assert code == 2
        assert all(word in err for word in ("hostler.toml", "idle_timout", "idle_timeout"))


async def test_a_second_serve_on_the_same_store_is_refused(serve):
    serve.configure(ON_DEMAND)
    await serve.start()
    code, _, err = await serve.cli("serve")
    assert (code, "already using" in err, "Traceback" in err) == (1, True, False)
    await serve.finish(serve.queue())


async def test_looking_needs_a_coordinator_but_not_githubs_secrets(serve):
    serve.configure(ON_DEMAND, server={"admin_token": None})
    await serve.start()
    del serve.env["GH_TOKEN"]
    job = serve.queue(name="[red]evil\x1b[2J\nline")
    unmatched = serve.queue(labels=["gpu"])
    await serve.finish(job)
    await until(lambda: "machine completed" in serve.log)

    _, out, _ = await serve.cli("status")
    assert all(word in out for word in ("linux", "process", "hostler-"))
    _, out, _ = await serve.cli("machines", "--all", "--json")
    assert [machine["job_id"] for machine in json.loads(out)["machines"]] == [job.id]
    _, out, _ = await serve.cli("jobs", "--all")
    _, waiting, ended = out.splitlines()
    assert str(unmatched.id) in waiting
    assert "lacks the label gpu" in waiting
    assert "[red]evil" in ended
    assert "\x1b" not in out + serve.log
    saved = serve.folder / "saved.csv"
    _, out, _ = await serve.cli("replay", "history", "--json", "--save", str(saved))
    assert [(pool["name"], pool["jobs"]) for pool in json.loads(out)["pools"]] == [("linux", 1)]
    assert f'{job.id},{job.run_id},"CI",' in saved.read_text()

    await serve.kill()
    code, _, err = await serve.cli("status")
    assert (code, "hostler serve" in err) == (1, True)


async def test_looking_works_over_tls_with_a_certificate_for_another_name(serve):
    certificate = trustme.CA().issue_cert("ci.example.com")
    certificate.cert_chain_pems[0].write_to_path(serve.folder / "cert.pem")
    certificate.private_key_pem.write_to_path(serve.folder / "key.pem")
    serve.configure(ON_DEMAND, server={"tls_cert": "cert.pem", "tls_key": "key.pem"})
    await serve.start()
    assert await serve.cli("machines", "--json") == (0, '{\n  "machines": []\n}\n', "")

    trustme.CA().issue_cert("impostor").cert_chain_pems[0].write_to_path(serve.folder / "cert.pem")
    code, _, err = await serve.cli("machines")
    assert (code, "CERTIFICATE_VERIFY_FAILED" in err) == (1, True)


def demo(prelude=""):
    code = f"{prelude}\nfrom hostler.cli import main; main(['demo', '--jobs', '3', '--json'])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    return result.returncode, json.loads(result.stdout)


def test_the_demo_runs_its_jobs_and_leaves_nothing():
    code, summary = demo()
    assert (code, summary["jobs_run"], summary["machines_left"]) == (0, 3, 0)


def test_the_demo_fails_if_a_jobs_steps_did_not_run():
    code, summary = demo("from hostler.demo import scenario; scenario._STEPS = ('true',)")
    assert (code, summary["jobs_run"]) == (1, 0)
