import time

import pytest

from hostler.config import load_host
from hostler.demo.runner import install
from hostler.doctor import examine_host
from hostler.guest.provisioning.environment import platform
from tests.support.runners import RUNNER
from tests.support.serve import free_port

pytestmark = pytest.mark.system

NO_IMAGE = '[agent]\ndriver = "process"\nprocess.expose_secrets = true\n'
AGENT = NO_IMAGE + 'image = "runner"\n'


async def test_an_old_runner_is_no_fault_while_the_current_one_can_be_downloaded(deployment):
    install(deployment.folder / "runner", version="2.99.0")
    deployment.github.rest.deprecations["2.99.0"] = time.time() - 60
    deployment.github.offer_download(b"an archive")
    found = await deployment.examine(AGENT)
    assert "has runner 2.99.0, so machines get 2.336.0" in found.of("runner version", "ok")
    assert "current runner, 2.336.0" in (await deployment.examine()).of("runner version", "ok")


@pytest.mark.parametrize(
    ("ends_in_s", "outcome", "words"),
    [(None, "warning", "may refuse"), (9999, "warning", "will refuse"), (-60, "failure", "since")],
)
async def test_where_the_download_is_out_of_reach_the_images_version_is_judged(
    deployment, monkeypatch, ends_in_s, outcome, words
):
    install(deployment.folder / "runner", version="2.99.0")
    if ends_in_s:
        deployment.github.rest.deprecations["2.99.0"] = time.time() + ends_in_s
    deployment.github.offer_download(b"an archive")
    listing = deployment.github.downloads.listing(f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr(deployment.github.downloads, "listing", lambda _: listing)
    message = (await deployment.examine(AGENT)).of("runner version", outcome)
    assert "cannot download runner 2.336.0" in message
    assert words in message


async def test_machines_with_no_image_need_a_download(deployment):
    assert "`agent.image`" in (await deployment.examine(NO_IMAGE)).of("runner version", "failure")


async def test_the_listener_is_started_and_its_image_is_not_written_to(deployment):
    image = RUNNER.install(deployment.folder / "runner")
    before = sorted(image.rglob("*"))
    assert "starts" in (await deployment.examine(AGENT)).of("runner", "ok")
    assert sorted(image.rglob("*")) == before


async def test_a_listener_that_lacks_icu_fails_with_the_cause(deployment):
    install(deployment.folder / "runner", icu=False)
    message = (await deployment.examine(AGENT)).of("runner", "failure")
    assert "signal 6: \"Process terminated. Couldn't find a valid ICU package" in message
    without_icu = 'env.DOTNET_SYSTEM_GLOBALIZATION_INVARIANT = "1"\n'
    (await deployment.examine(without_icu + AGENT)).of("runner", "ok")


async def test_a_listener_for_another_processor_fails_with_the_cause(deployment):
    (install(deployment.folder / "runner") / "bin/Runner.Listener").write_bytes(b"\x7fELF")
    assert "Exec format error" in (await deployment.examine(AGENT)).of("runner", "failure")


async def test_a_runner_with_no_worker_fails_before_a_job_finds_that_out(deployment):
    (install(deployment.folder / "runner") / "bin/Runner.Worker").unlink()
    assert "cannot run bin/Runner.Worker" in (await deployment.examine(AGENT)).of(
        "runner", "failure"
    )


async def test_a_host_with_no_image_starts_the_runner_that_it_has_downloaded(deployment):
    (path := deployment.folder / "host.toml").write_text(f'state_dir = "host"\n{NO_IMAGE}')
    install(deployment.folder / "host/agent/process/runners" / platform() / "files", icu=False)
    found = deployment.Findings(await examine_host(load_host(path)))
    assert "ICU" in found.of("runner", "failure")
