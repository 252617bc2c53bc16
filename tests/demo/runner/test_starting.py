import io
import os
import re
import shutil
import signal
import ssl
import stat
import tarfile
import tempfile
from pathlib import Path

import pytest
import trustme

from hostler.demo.runner import install
from tests.demo.runner.host import AS_ROOT, LISTENER, TRACED, hosted
from tests.support.runners import RUNNER, stand_in_only
from tests.support.waiting import until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


async def test_it_names_its_version_and_even_that_leaves_a_log(host):
    process = host.start(LISTENER, "--version")
    assert (await process.exit(), process.out) == (0, f"{RUNNER.version}\n")
    assert f"Version: {RUNNER.version}" in host.diagnostics("Runner")
    manifest = (host.root / "bin/Runner.Listener.deps.json").read_text()
    assert f'"Runner.Listener/{RUNNER.version}"' in manifest


@stand_in_only("this machine has ICU")
async def test_without_icu_it_aborts_and_the_cause_is_above_a_stack_trace(host):
    install(host.root, icu=False)
    listener = await host.listen()
    assert await listener.exit() == -signal.SIGABRT
    cause, *frames = listener.err.splitlines()
    assert "Couldn't find a valid ICU package" in cause
    assert {frame[:6] for frame in frames} == {"   at "}
    assert await host.configure() == 1


@needs_root
async def test_it_must_be_able_to_list_every_folder_above_it(host):
    with tempfile.TemporaryDirectory() as parent:
        host.root = RUNNER.install(Path(parent, "runner"), python="/usr/bin/python3")
        shutil.chown(host.root, "nobody")
        Path(parent).chmod(0o711)
        host.popen_options = {"user": "nobody"}
        listener = await host.listen()
        assert await listener.exit() == 1
    assert "Permission to read the directory contents is required" in listener.err


async def test_it_announces_a_connection_before_it_has_a_session(gh, host):
    session = gh.broker.calls.delay("session")
    listener = await host.listen()
    await until(lambda: session.hits)
    assert listener.out.split() == ["√", "Connected", "to", "GitHub"]
    session.end()
    await listener.listening()


async def test_a_jit_config_becomes_three_files_and_proc_still_shows_it(host):
    config = await host.jit()
    listener = await (await host.listen(config)).listening()
    files = {path.name for path in host.root.glob(".*") if path.stat().st_mode & stat.S_IROTH}
    assert files == {".runner", ".credentials", ".credentials_rsaparams"}
    assert config in Path(f"/proc/{listener.popen.pid}/environ").read_text()
    assert len(config) > 4096


@pytest.mark.parametrize("arguments", [(), ("--jitconfig", "not base64"), ("--jitconfig", "W10=")])
async def test_no_usable_configuration_is_fatal_and_run_sh_hides_it(host, arguments):
    assert await host.start(LISTENER, "run", *arguments).exit() == 1
    assert await host.start("run.sh", *arguments, **AS_ROOT).exit() == 0


@stand_in_only("the real one reads this file before it can handle an error")
async def test_any_other_error_exits_2(host):
    (host.root / ".runner").write_text("damaged")
    assert await host.start(LISTENER, "run").exit() == 2


async def test_with_the_trace_on_each_line_comes_twice_and_the_traces_copy_is_first(host):
    host.queue("true")
    listener = await host.listen(**TRACED)
    assert await listener.exit() == 0
    lines = listener.out.splitlines()
    for status in ("Listening for Jobs", "Running job: build", "completed with result: Succeeded"):
        traced, plain = (line for line in lines if line.endswith(status))
        assert (
            re.fullmatch(r"\[RUNNER \S+ \S+Z INFO Terminal\] WRITE LINE: (.*)", traced)[1] == plain
        )
    assert any(line.startswith("[WORKER ") for line in lines)


async def test_with_the_trace_on_a_failure_ends_in_stack_frames(gh, host):
    gh.broker.minimum_version = "9.0.0"
    listener = await host.listen(**TRACED)
    assert await listener.exit() == 1
    assert re.match(r"\[RUNNER .* ERR  Listener\]    at ", listener.out.splitlines()[-1])


async def test_each_program_keeps_two_pipes_and_a_socket_in_tmpdir_and_a_kill_leaves_them(host):
    def kinds():
        return sorted(stat.filemode(path.stat().st_mode)[0] for path in host.tmpdir.iterdir())

    listener = await (await host.listen()).listening()
    assert kinds() == ["p", "p", "s"]
    await host.blocked_job()
    assert kinds() == ["p", "p", "p", "p", "s", "s"]
    (worker,) = listener.workers()
    worker.kill()
    await listener.exit()
    assert kinds() == ["p", "p", "s"]
    assert all(f"-{worker.pid}-" in path.name for path in host.tmpdir.iterdir())


@needs_root
async def test_the_scripts_refuse_root(host):
    config, run = host.start("config.sh"), host.start("run.sh")
    assert (await config.exit(), config.out) == (1, "Must not run with sudo\n")
    assert await run.exit() == 0
    assert run.out.startswith("Must not run interactively with sudo\n")


async def test_it_trusts_a_private_authority_only_when_told_to(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    async with hosted(tmp_path, ssl=context) as host:
        host.ssl = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        job, config = host.queue("echo hi"), await host.jit()
        distrustful = await host.listen(config)
        await until(lambda: "SSL" in distrustful.err, timeout=90)
        await (await host.listen(config, SSL_CERT_FILE=str(tmp_path / "ca.pem"))).exit()
        assert (job.conclusion, job.log) == ("success", "hi\n")


@pytest.mark.parametrize(
    ("no_proxy", "proxied"), [("", True), ("127.0.0.0/8,*", True), ("127.0.0.1", False)]
)
async def test_on_loopback_a_token_is_never_proxied_but_a_session_may_be(host, no_proxy, proxied):
    await (await host.listen(no_proxy=no_proxy)).listening()
    called = {call.rpartition("/")[2] for call in host.proxy.passed}
    assert ("token" in called, "session" in called) == (False, proxied)


@pytest.mark.parametrize("how", ["archive", "hard links"])
async def test_a_copy_of_the_runner_works_in_its_own_folder(host, how):
    image, host.root = host.root, host.folder / "copy"
    before = sorted(image.rglob("*"))
    if how == "archive":
        with tarfile.open(fileobj=io.BytesIO(RUNNER.archive())) as tar:
            tar.extractall(host.root, filter="data")
    else:
        shutil.copytree(image, host.root, copy_function=os.link)
    job = host.queue("pwd")
    await (await host.listen()).exit()
    assert job.log == f"{host.root}/_work/api/api\n"
    assert sorted(image.rglob("*")) == before
