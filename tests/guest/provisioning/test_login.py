"""The variables that jobs and scripts start with."""

import pytest

from hostler.guest.protocol import Ending
from tests.guest.boxed import mark, prepare_image
from tests.guest.rig import PRELUDE
from tests.support.programs import require

STOCK_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
DEBIANS_PROFILE = """
PATH=/usr/local/bin:/usr/bin:/bin
for file in /etc/profile.d/*.sh; do [ ! -r "$file" ] || . "$file"; done
"""
AWKWARD = """\
# V_COMMENT=1
V_PLAIN=a b
  export V_EXPORTED="quoted"
V_SINGLE='it's'
V_HASH="a#b"
V_TRAILING=a # comment
V_UNBALANCED="a" b
V_JOINED=a\\
b
V_DOLLAR=$V_PLAIN `id`
V_EMPTY=
V_EQUALS=a=b
V_SPACED = 1
V_NOT-A-NAME=1
V_TWICE=1
V_TWICE=2
"""


def variables(text):
    return dict(each.split("=", 1) for each in text.split("\0")[:-1])


async def job_gets(box, **profile):
    prepare_image(box.sandbox, worker='env -0 >"$MARKS/job"')
    last = await box.run(**profile)
    assert last.ending == Ending.JOB_DONE, last
    return variables(mark(box.sandbox, "job"))


async def test_etc_environment_is_read_as_the_real_pam_env_reads_it(box):
    require("su")
    box.sandbox.write("/etc/environment", AWKWARD)
    ours = await job_gets(box, pre_runner_script='env -i su -c "env -0" >"$MARKS/pam"')
    pams = variables(mark(box.sandbox, "pam"))
    ours, pams = ({k: v for k, v in env.items() if k.startswith("V_")} for env in (ours, pams))
    assert ours == pams
    assert ours["V_HASH"] == "a"


async def test_an_image_like_githubs_vms_gives_its_paths_and_tool_cache(box):
    box.sandbox.write(
        "/etc/environment",
        f"PATH=$HOME/.cargo/bin:/opt/pipx_bin:{STOCK_PATH}\nImageOS=ubuntu24\n"
        "XDG_CONFIG_HOME=${HOME}/.config\nAGENT_TOOLSDIRECTORY=/opt/tools\n",
    )
    env = await job_gets(box, pre_runner_script=PRELUDE + 'mark script "$XDG_CONFIG_HOME"')
    assert env["PATH"] == f"/home/runner/.cargo/bin:/opt/pipx_bin:{STOCK_PATH}"
    assert (env["ImageOS"], env["XDG_CONFIG_HOME"]) == ("ubuntu24", "/home/runner/.config")
    assert mark(box.sandbox, "script") == "/root/.config"
    assert box.sandbox.path("/opt/tools").stat().st_uid == 1000


async def test_what_the_script_adds_to_a_log_in_reaches_jobs(box):
    box.sandbox.write("/etc/profile", DEBIANS_PROFILE)
    script = """
        echo ADDED=1 >>/etc/environment
        mkdir /etc/profile.d /etc/default
        echo 'echo Welcome; export SDK="a\nb" PATH=$PATH:/opt/sdk' >/etc/profile.d/sdk.sh
        echo 'export WHO=$(id -un)' >~runner/.profile
        echo LANG=POSIX >/etc/default/locale
    """
    env = await job_gets(box, pre_runner_script=script)
    assert [env[name] for name in ("ADDED", "SDK", "WHO", "LANG")] == [
        "1",
        "a\nb",
        "runner",
        "POSIX",
    ]
    assert env["PATH"] == f"{STOCK_PATH}:/opt/sdk"


async def test_an_images_own_env_outlasts_the_distributions_stock_files(box):
    images = {"PATH": "/opt/venv/bin:/usr/local/bin:/opt/go:/usr/sbin:/usr/bin", "LANG": "POSIX"}
    box.sandbox.env |= images
    box.sandbox.write("/etc/environment", f'PATH="{STOCK_PATH}:/snap/bin"\n')
    box.sandbox.write("/etc/default/locale", "LANG=C.UTF-8\n")
    box.sandbox.write("/etc/profile", DEBIANS_PROFILE)
    env = await job_gets(box)
    assert env["LANG"] == "POSIX"
    assert env["PATH"] == (
        "/usr/local/sbin:/opt/venv/bin:/usr/local/bin:/opt/go:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin"
    )


@pytest.mark.parametrize("profile", ["exit 1", "exec true", "sleep 100"])
async def test_a_profile_that_never_returns_is_left_out(box, profile):
    box.sandbox.write("/etc/environment", "KEPT=1\n")
    box.sandbox.write("/etc/profile", profile)
    assert (await job_gets(box, boot_timeout_s=10))["KEPT"] == "1"
    assert "the log-in shell did not finish" in box.sandbox.output


async def test_the_pools_settings_overrule_a_log_in_and_its_env_is_for_jobs_alone(box):
    box.sandbox.write("/etc/environment", "TZ=Asia/Tokyo\nhttps_proxy=http://127.0.0.1:1\n")
    env = await job_gets(
        box,
        env={"https_proxy": "http://127.0.0.1:9"},
        job_env={"TZ": "UTC", "PATH": "$HOME/bin:${PATH}", "TOKEN": "hunter2$$"},
        pre_runner_script="env",
    )
    assert (env["TZ"], env["TOKEN"], env["https_proxy"]) == (
        "UTC",
        "hunter2$",
        "http://127.0.0.1:9",
    )
    assert env["PATH"] == f"/home/runner/bin:{STOCK_PATH}"
    assert "TZ=Asia/Tokyo" in box.sandbox.output
    assert "hunter2" not in box.sandbox.output + repr(box.sandbox.calls)


def test_a_machine_without_root_gives_jobs_the_pools_env(rig, each_python):
    rig.listener(worker='mark env "$TZ $PATH"')
    rig.mark("start")
    rig.run(job_env={"TZ": "UTC", "PATH": "$PATH:/opt/bin"})
    zone, path = rig.marked("env").split(" ", 1)
    assert (zone, path.split(":")[-1]) == ("UTC", "/opt/bin")
    assert set(path.split(":")) >= set(rig.env["PATH"].split(":"))


async def test_on_a_shared_host_etc_environment_fills_the_gaps_and_no_profile_is_read(box):
    box.change(own_root=False)
    box.sandbox.env |= {"HOME": "/root", "TZ": "UTC"}
    listed = f"ImageOS=ubuntu24\nTZ=CET\nPATH=$HOME/bin:{STOCK_PATH}\nhttps_proxy=http://a.test\n"
    box.sandbox.write("/etc/environment", listed)
    box.sandbox.write("/root/.profile", "export GITHUB_TOKEN=hunter2")
    env = await job_gets(box)
    assert (env["ImageOS"], env["TZ"], env["PATH"]) == (
        "ubuntu24",
        "UTC",
        f"/root/bin:{STOCK_PATH}",
    )
    assert not env.keys() & {"GITHUB_TOKEN", "https_proxy"}


async def test_jobs_can_add_tools_to_caches_that_belong_to_another_user(box):
    box.sandbox.write("/opt/hostedtoolcache/Ruby/3.3.0/x64/ruby", "")
    job = "mkdir /opt/hostedtoolcache/{node,Ruby/{3.4.0,3.3.0/arm64}} _work/{tools/go,api}"
    prepare_image(box.sandbox, worker=f"{job}; mark made $?")
    await box.run(job_env={"RUNNER_TOOL_CACHE": "/opt/runner/_work/tools"})
    assert mark(box.sandbox, "made") == "0"


async def test_a_link_in_a_tool_cache_gives_jobs_nothing_outside_it(box):
    box.sandbox.write("/opt/roots/rules/file", "")
    prepare_image(box.sandbox, worker="mark owner $(stat -c %u /opt/roots/rules)")
    script = "mkdir /opt/hostedtoolcache && ln -s /opt/roots /opt/hostedtoolcache/planted"
    await box.run(pre_runner_script=script)
    assert mark(box.sandbox, "owner") == "0"
