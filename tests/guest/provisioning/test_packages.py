"""What a stock image gets beyond the runner's needs, and its background updates."""

import socket
import subprocess
from hashlib import sha256
from pathlib import Path

import pytest

from hostler.guest.protocol import Ending
from tests.guest.boxed import mark, prepare_image
from tests.guest.rig import PRELUDE
from tests.support.programs import require

APT = 'case "$*" in *update) echo "Get:1 http://mirror.test/debian stable InRelease";; esac'
UBUNTU = 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"\n'


def installed(box, manager="apt-get"):
    """The names in each call that installs."""
    calls = [call[call.index("install") + 1 :] for call in box.calls(manager) if "install" in call]
    return [[word for word in call if not word.startswith("-")] for call in calls]


def use_real_apt(box, mirror):
    box.sandbox.share(Path(require("apt-get")).resolve(), "/run/sandbox/real/apt-get")
    box.sandbox.share("/etc/dpkg")
    box.sandbox.add_program("apt-get", 'exec /run/sandbox/real/apt-get "$@"')
    box.sandbox.write("/etc/apt/sources.list", f"deb [trusted=yes] {mirror} ./\n")
    box.sandbox.write("/etc/apt/apt.conf.d/root", 'APT::Sandbox::User "root";\n')
    box.sandbox.write("/var/lib/dpkg/status", "")
    for folder in ("/var/lib/apt/lists/partial", "/var/cache/apt/archives/partial"):
        box.sandbox.path(folder).mkdir(parents=True)


@pytest.mark.parametrize(
    ("manager", "names"), [("apt-get", ["libatomic1", "unzip"]), ("dnf", ["libatomic", "unzip"])]
)
async def test_a_vm_gets_what_common_actions_need(box, manager, names):
    box.lacks("unzip", "apt-get", "dnf")
    box.sandbox.add_program("ldconfig", "echo libicuuc.so.74")
    box.sandbox.add_program(manager, APT)
    assert (await box.run()).ending == Ending.JOB_DONE
    assert installed(box, manager) == [names]


@pytest.mark.parametrize(
    ("lacks", "script", "names"),
    [
        (["zstd"], "true", []),
        (["zstd", "git"], "true", [["git"], ["zstd"]]),
        (["zstd", "sudo"], "sudo true || true", [["sudo", "zstd"]]),
    ],
)
async def test_a_container_gets_them_only_along_with_something_else(box, lacks, script, names):
    box.change(end="")
    box.lacks(*lacks)
    box.sandbox.add_program("apt-get", APT)
    assert (await box.run(sudo=False, pre_runner_script=script)).ending == Ending.JOB_DONE
    assert installed(box) == names
    assert len(box.calls("apt-get")) == len(names) + bool(names), "one update serves all"


@pytest.mark.parametrize("silent", [True, False])
async def test_with_no_mirror_in_reach_it_asks_once_and_boots_without_them(box, silent):
    box.lacks("unzip")
    with socket.socket() as mirror:
        mirror.bind(("127.0.0.1", 0))
        if silent:
            mirror.listen()
        use_real_apt(box, f"http://127.0.0.1:{mirror.getsockname()[1]}")
        assert (await box.run()).ending == Ending.JOB_DONE
    assert [call[-1] for call in box.calls("apt-get")] == ["update"]
    assert "do without unzip: no package mirror is in reach" in box.sandbox.output


async def test_a_mirror_that_lacks_one_does_not_fail_the_boot(box):
    box.lacks("unzip")
    box.sandbox.add_program("apt-get", f"{APT}; echo 'E: Unable to locate package'; exit 100")
    assert (await box.run()).ending == Ending.JOB_DONE
    assert installed(box) == [["unzip"]]
    assert "do without unzip: apt-get exited with code 100: E: Unable" in box.sandbox.output


@pytest.mark.parametrize(
    ("release", "plugins"),
    [
        (UBUNTU, [["docker-buildx", "docker-compose-v2"]]),
        ('ID=debian\nVERSION_ID="13"\n', [["docker-buildx", "docker-compose"]]),
        ('ID=debian\nVERSION_ID="12"\n', []),
        ('ID="amzn"\nID_LIKE="fedora"\nVERSION_ID="2023"\n', []),
    ],
)
async def test_docker_comes_with_the_plugins_that_its_distribution_has(box, release, plugins):
    box.is_release(release)
    box.lacks("dockerd")
    box.sandbox.add_program("docker")
    assert (await box.run(docker=True)).ending == Ending.JOB_DONE
    assert installed(box)[1:] == plugins


async def test_an_images_own_docker_gets_compose_and_is_not_replaced(box, serve, tmp_path):
    package = tmp_path / "package"
    control = (
        "Package: docker-compose-v2\nVersion: 2.40\nArchitecture: all\nDepends: docker.io\n"
        "Maintainer: Nobody <nobody@example.com>\nDescription: Compose\n"
    )
    plugin = package / "usr/libexec/docker/cli-plugins/docker-compose"
    for path, text in {package / "DEBIAN/control": control, plugin: "echo composed"}.items():
        path.parent.mkdir(parents=True)
        path.write_text(text)
        path.chmod(0o755)
    deb = build_deb(package)
    index = f"{control}Filename: c.deb\nSize: {len(deb)}\nSHA256: {sha256(deb).hexdigest()}\n"
    files = {"Packages": index.encode(), "c.deb": deb}

    def answer(request):
        body = files.get(request.path.rpartition("/")[2])
        return (200, body) if body else (404, b"")

    use_real_apt(box, serve(answer).url)
    box.is_release(UBUNTU)
    box.change(end="")
    box.sandbox.add_program("dockerd")
    box.sandbox.add_program("docker")
    box.sandbox.write("/usr/local/lib/docker/cli-plugins/docker-buildx", "")
    job = 'mark compose "$(/usr/local/lib/docker/cli-plugins/docker-compose)"'
    prepare_image(box.sandbox, worker=job)
    assert (await box.run(docker=True)).ending == Ending.JOB_DONE
    assert mark(box.sandbox, "compose") == "composed", box.sandbox.output
    assert installed(box) == []


def build_deb(folder):
    subprocess.run([require("dpkg-deb"), "--build", folder], check=True, capture_output=True)
    return folder.with_suffix(".deb").read_bytes()


async def test_apts_timers_do_nothing_and_needrestart_restarts_nothing(box):
    use_real_apt(box, "http://127.0.0.1:9")
    periodic = 'APT::Periodic::Enable "1";\nAPT::Periodic::Update-Package-Lists "1";\n'
    box.sandbox.write("/etc/apt/apt.conf.d/20auto-upgrades", periodic)
    script = f"""{PRELUDE}
        /usr/lib/apt/apt.systemd.daily; mark timer $?
        cd /etc/needrestart/conf.d
        mark restart "$(perl -e 'do $_ for <./*.conf>; print $nrconf{{restart}}')"
    """
    assert (await box.run(pre_runner_script=script)).ending == Ending.JOB_DONE
    assert (mark(box.sandbox, "timer"), box.calls("apt-get")) == ("0", [])
    assert mark(box.sandbox, "restart") == "l"


async def test_an_upgrade_that_is_under_way_is_asked_to_stop_and_waited_for(box):
    box.sandbox.write("/etc/apt/apt.conf.d/20auto-upgrades", "")
    box.sandbox.write("/var/lib/apt/daily_lock", "")
    upgrader = f"""{PRELUDE}
        exec 3>/var/lib/apt/daily_lock; flock 3
        trap 'mark asked' TERM; echo $$ >/run/unattended-upgrades.pid
        mark upgrading; await asked; mark upgraded
    """
    box.sandbox.write("/opt/upgrader", upgrader, 0o755)
    python = PRELUDE + '/opt/upgrader & await upgrading; exec python3 "$@"'
    box.sandbox.write("/opt/python", python, 0o755)
    box.change(python="/opt/python")
    script = 'test -e "$MARKS/upgraded"'
    assert (await box.run(pre_runner_script=script)).ending == Ending.JOB_DONE
