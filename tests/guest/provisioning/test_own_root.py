"""The guest as root, under an agent. Package managers, systemctl and Docker are stand-ins."""

import asyncio
import json
from dataclasses import replace

import pytest
import trustme

from hostler.guest.protocol import Ending, Signal
from tests.guest.boxed import mark, prepare_image, share_python39
from tests.guest.rig import JIT, PRELUDE, python39
from tests.guest.runner.test_download import offer, tar
from tests.support.waiting import until

PROXY = {"https_proxy": "http://me:pa$s@127.0.0.1:9", "no_proxy": "localhost,127.0.0.1"}
GITHUBS_SUDOERS = "%sudo ALL=(ALL:ALL) NOPASSWD:ALL\n"
DOCKER = '[ -e /run/docker.up ] || { echo "Cannot connect to the Docker daemon"; exit 1; }'


async def test_a_stock_image_gets_a_user_who_runs_the_downloaded_runner(box, serve):
    job = """
        mark who "$(id -un) $HOME $USER $PWD $(umask) $(id -Gn)"; mark files "$(ulimit -n)"
        mark root "$(sudo id -un)"; mark owners "$(stat -c %U:%a . bin/Runner.Listener made)"
        mark peek "$(cat /var/lib/hostler/settings.json /var/log/user-data.log 2>&1)"
        mark ca "$(cat "$SSL_CERT_FILE")"; say "Running job: x"
    """
    archive = tar(("bin/Runner.Listener", PRELUDE + job))
    order = replace(JIT, download=offer(serve(lambda _: (200, archive)).url, archive))
    authorities = [trustme.CA().cert_pem.bytes().decode() for _ in range(2)]
    box.sandbox.add_program("update-ca-certificates")
    share_python39(box.sandbox)
    box.sandbox.write("/opt/python", f'#!/bin/bash\nulimit -Sn 1024; exec {python39()} "$@"', 0o755)
    box.change(runner_dir="~/actions-runner", python="/opt/python")
    script = PRELUDE + 'mark script "$(id -un) $HOME"; touch made; usermod -aG mail ci'

    last = await box.run(order, user="ci", ca_pem="".join(authorities), pre_runner_script=script)
    assert last.ending == Ending.JOB_DONE, last
    assert mark(box.sandbox, "script") == "root /root"
    assert mark(box.sandbox, "who") == "ci /home/ci ci /home/ci/actions-runner 0022 ci mail"
    assert mark(box.sandbox, "owners").split() == ["ci:700", "ci:755", "ci:644"]
    assert mark(box.sandbox, "root") == "root"
    assert mark(box.sandbox, "peek").count("Permission denied") == 2
    assert int(mark(box.sandbox, "files")) > 1024
    assert authorities[1].strip() in mark(box.sandbox, "ca")
    trusted = sorted(box.sandbox.path("/usr/local/share/ca-certificates").iterdir())
    assert [path.read_text() for path in trusted] == authorities
    assert (box.calls("update-ca-certificates"), box.calls("apt-get")) == ([[]], [])


@pytest.mark.parametrize("sudo", [True, False])
async def test_an_images_user_and_runner_are_used_and_the_pool_decides_on_sudo(box, sudo):
    passwd = box.sandbox.path("/etc/passwd").read_text()
    box.sandbox.write("/etc/passwd", passwd + "runner:x:1001:27::/home/runner:/bin/bash\n")
    box.sandbox.write("/etc/sudoers", GITHUBS_SUDOERS, 0o440)
    prepare_image(box.sandbox, worker='mark who "$(id -u) $PWD"', folder="/home/runner")
    box.change(runner_dir="~/actions-runner")
    script = PRELUDE + "sudo -lU runner /bin/true; mark allowed $?"
    assert (await box.run(sudo=sudo, pre_runner_script=script, env=PROXY)).ending == Ending.JOB_DONE
    assert mark(box.sandbox, "who") == "1001 /home/runner"
    assert mark(box.sandbox, "allowed") == ("0" if sudo else "1")
    assert "syntax error" not in box.sandbox.output


async def test_a_user_may_have_the_name_of_a_group_and_does_not_join_it(box):
    prepare_image(box.sandbox, worker='mark who "$(id -un) $(id -Gn)"')
    assert (await box.run(user="mail")).ending == Ending.JOB_DONE
    assert mark(box.sandbox, "who") == "mail users"


@pytest.mark.parametrize("sudo", [True, False])
async def test_a_script_can_use_sudo_where_root_is_not_in_the_images_sudoers(box, sudo):
    box.sandbox.write("/etc/sudoers", GITHUBS_SUDOERS, 0o440)
    script = PRELUDE + 'mark as "$(sudo printenv https_proxy) $(sudo -u runner id -un)"'
    assert (await box.run(sudo=sudo, pre_runner_script=script, env=PROXY)).ending == Ending.JOB_DONE
    assert mark(box.sandbox, "as") == f"{PROXY['https_proxy']} runner"


@pytest.mark.parametrize(
    ("manager", "packages"), [("apt-get", ["^libicu[0-9]+$", "git"]), ("dnf", ["libicu", "git"])]
)
async def test_only_what_is_missing_is_installed_and_a_held_lock_is_waited_out(
    box, manager, packages
):
    box.lacks("git", "apt-get", "dnf")
    box.sandbox.add_program("ldconfig", "echo libatomic.so.1")
    locked_once = 'case "$*" in *install*) ! mkdir /run/lock-seen;; *) exit 100;; esac'
    box.sandbox.add_program(manager, locked_once)
    assert (await box.run()).ending == Ending.JOB_DONE
    first, second = (call for call in box.calls(manager) if "install" in call)
    assert first == second
    assert first[-2:] == packages
    assert first[-3].startswith("-")


@pytest.mark.parametrize(
    ("manager", "said"),
    [
        ("echo 'E: no route to the mirror'; exit 100", ("package mirror", "no route to the")),
        ("exec sleep 100", ("package mirror", "killed by signal 9")),
        (None, ("no apt-get, dnf or yum", "add that to the image")),
    ],
)
async def test_a_package_that_cannot_be_had_fails_the_boot_with_cause_and_mend(box, manager, said):
    box.lacks("git", "apt-get", "dnf")
    if manager:
        box.sandbox.add_program("dnf", manager)
    last = await box.run(boot_timeout_s=1)
    assert (last.signal, last.ending) == (Signal.UD_FAILED, Ending.FAILED)
    assert all(words in last.detail for words in ("could not install git", *said)), last.detail


async def test_docker_is_installed_and_started_by_systemd_with_the_proxy(box):
    box.lacks("dockerd")
    box.sandbox.path("/run/systemd/system").mkdir(parents=True)
    box.sandbox.add_program("docker", DOCKER)
    box.sandbox.add_program("systemctl", '[ "$1" != restart ] || (sleep 0.2; >/run/docker.up) &')
    job = 'docker version && mark groups "$(id -Gn)"; mark client "$(cat ~/.docker/config.json)"'
    prepare_image(box.sandbox, worker=job)
    assert (await box.run(docker=True, env=PROXY)).ending == Ending.JOB_DONE
    assert "docker" in box.calls("apt-get")[-1][-1]
    assert box.calls("systemctl") == [
        ["daemon-reload"],
        ["reset-failed", "docker"],
        ["restart", "docker"],
    ]
    assert mark(box.sandbox, "groups") == "runner docker"
    client = json.loads(mark(box.sandbox, "client"))
    assert client["proxies"]["default"]["httpsProxy"] == PROXY["https_proxy"]
    variables = box.sandbox.path("/etc/hostler/docker.env")
    assert r'https_proxy="http://me:pa\$s@127.0.0.1:9"' in variables.read_text()
    assert variables.stat().st_mode & 0o077 == 0
    assert "pa$s" not in box.sandbox.output + repr(box.sandbox.calls)


@pytest.mark.parametrize("works", [True, False])
async def test_with_no_systemd_the_daemon_is_started_directly(box, works):
    daemon = 'echo "$https_proxy" >/run/docker.up; sleep 100' if works else "echo no cgroups; false"
    box.sandbox.add_program("dockerd", daemon)
    box.sandbox.add_program("docker", DOCKER)
    box.sandbox.add_program("iptables")
    last = await box.run(docker=True, env=PROXY)
    assert not box.calls("systemctl") + box.calls("apt-get")
    if works:
        assert last.ending == Ending.JOB_DONE
        assert box.sandbox.path("/run/docker.up").read_text().strip() == PROXY["https_proxy"]
    else:
        assert last.signal == Signal.UD_FAILED
        assert last.detail.endswith("or set docker = false. no cgroups")


@pytest.mark.parametrize(
    "broken", [{"python": "no-python"}, {"home": "/usr/read-only"}, {"mailbox_token": "stale"}]
)
async def test_a_machine_whose_guest_never_starts_is_powered_off(box, broken):
    box.change(**broken)
    assert await box.run() is None


async def test_the_bootstrap_does_not_power_off_under_a_job_whose_watchdog_was_killed(box):
    kill_watchdog = "read -r _ _ _ watchdog _ </proc/$PPID/stat; sudo kill -9 $watchdog"
    prepare_image(box.sandbox, listener=f"listen; {kill_watchdog}; job")
    async with box.sandbox as sandbox, asyncio.timeout(30):
        assert await sandbox.run_user_data(box.user_data()) == 137
        await until(lambda: mark(sandbox, "worker"))
        sandbox.write("/var/tmp/finish", "")
        await sandbox.wait()
    assert mark(sandbox, "finished") is not None
    assert box.calls("poweroff") == [["-f"]]
