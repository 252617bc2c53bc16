"""Machines of the process driver run a runner that GitHub accepts, whatever their image holds."""

import shutil

from hostler.agent.files import remove_tree
from tests.support.runners import OLD_RUNNER, RUNNER
from tests.support.serve import ON_DEMAND
from tests.support.waiting import until

NO_IMAGE = '[agent]\ndriver = "process"\nprocess.expose_secrets = true\nslots = 4'


def release(serve, runner, sha256=None):
    serve.github.downloads.offer(runner.archive(), sha256, version=runner.version)


def put_in_image(serve, runner):
    shutil.rmtree(serve.folder / "runner")
    runner.install(serve.folder / "runner")


def ran_on(job, runner):
    return f"Current runner version: '{runner.version}'" in job.uploaded_log


async def test_a_burst_shares_one_download_and_keeps_what_else_the_image_holds(serve):
    put_in_image(serve, OLD_RUNNER)
    (serve.folder / "runner/.env").write_text("FROM_IMAGE=kept\n")
    release(serve, RUNNER)
    serve.github.broker.minimum_version = serve.github.broker.latest_version = RUNNER.version
    serve.configure(ON_DEMAND)
    await serve.start()
    jobs = [serve.queue('test "$FROM_IMAGE" = kept') for _ in range(2)]
    await serve.finish(*jobs, timeout=100)
    await serve.finish(later := serve.queue('test "$FROM_IMAGE" = kept'))
    await serve.all_gone()
    assert all(ran_on(job, RUNNER) for job in (*jobs, later))
    assert (serve.github.downloads.served, serve.github.broker.calls.count("package")) == (1, 0)
    assert {machine["status"] for machine in await serve.machines()} == {"completed"}


async def test_when_the_download_fails_a_host_with_no_image_uses_its_last_runner(serve):
    release(serve, OLD_RUNNER)
    serve.configure(NO_IMAGE, ON_DEMAND)
    await serve.start()
    await serve.finish(serve.queue(), timeout=100)
    await serve.all_gone()
    await serve.kill()
    serve.github.downloads.offer(b"cut short", "0" * 64, version=RUNNER.version)
    await serve.start()
    await serve.finish(job := serve.queue())
    assert ran_on(job, OLD_RUNNER)
    assert "could not download the runner" in serve.log


async def test_a_waiting_runner_that_a_release_makes_deprecated_strands_no_job(serve):
    put_in_image(serve, OLD_RUNNER)
    release(serve, OLD_RUNNER)
    serve.configure('[[pools]]\nname = "linux"\nlabels = ["self-hosted", "linux"]\nmin = 1')
    await serve.start()
    await until(lambda: serve.listening)
    release(serve, RUNNER)
    serve.github.broker.minimum_version = RUNNER.version
    await serve.finish(serve.queue(), timeout=100)
    await serve.finish(job := serve.queue(), timeout=100)
    assert ran_on(job, RUNNER)
    assert len(await serve.machines("failed")) <= 2


async def test_jobs_run_with_a_space_in_the_state_folders_path(serve):
    (serve.folder / "My CI").mkdir()
    (serve.folder / ".hostler").symlink_to("My CI")
    release(serve, RUNNER)
    serve.configure(NO_IMAGE, ON_DEMAND)
    await serve.start()
    work = (serve.folder / "My CI/agent/process/elsewhere").readlink()
    try:
        await serve.finish(job := serve.queue("pwd -P"), timeout=100)
        assert f"{work}/machines/" in job.log
        await until(lambda: not list(work.glob("machines/*")))
    finally:
        await serve.kill()
        remove_tree(work)
