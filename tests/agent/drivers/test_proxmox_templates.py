"""What the proxmox driver puts right in a template's clones, and what it tells the operator."""

import pytest
from structlog.testing import capture_logs

from hostler.agent.drivers.proxmox.driver import open_driver
from hostler.agent.link.messages import Shape
from hostler.core.model.settings import Network
from tests.agent.drivers.benches._handover import LASTING, diagnose
from tests.agent.drivers.benches.proxmox import settings_for, stand_in
from tests.support.waiting import until

# Ubuntu's cloud image, imported with Proxmox's defaults.
STOCK = dict.fromkeys(("agent", "cpu", "ciupgrade", "ipconfig0"), "")
STOCK["scsi0"] = "local-lvm:base-9001-disk-0,size=3584M"
OPTIONAL = {"VM.Config.Cloudinit", "VM.Config.Network", "VM.Config.Disk"}


@pytest.fixture
async def pve(monkeypatch, tmp_path):
    async with stand_in(monkeypatch, tmp_path) as pve:
        yield pve


@pytest.fixture
def clone_of(pve, tmp_path):
    async def clone_of(**config):
        pve.add_template(9001, "ubuntu", **config)
        before = dict(pve.vms[9001].config)
        async with open_driver(settings_for(pve), tmp_path / "state", Network()) as driver:
            await driver.create("a", Shape("ubuntu"), LASTING)
        assert pve.vms[9001].config == before
        return pve.named("a")[1].config

    return clone_of


@pytest.mark.parametrize("agent", ["", "0", "enabled=0,fstrim_cloned_disks=1"])
async def test_the_clone_of_a_stock_template_is_made_fit_for_jobs(clone_of, agent):
    config = await clone_of(**STOCK | {"agent": agent})
    wanted = {"agent": "1", "cpu": "host", "ciupgrade": 0, "ipconfig0": "ip=dhcp"}
    assert wanted.items() <= config.items()
    assert config["scsi0"].endswith(",size=40G")


@pytest.mark.parametrize(
    "chosen",
    [
        {"agent": "type=isa,enabled=1", "cpu": "x86-64-v3", "ciupgrade": 1},
        {"ipconfig0": "ip6=auto"},
        {"cpu": "", "kvm": 0},
        {"ipconfig0": "", "cicustom": "network=local:snippets/net.yaml"},
        STOCK | {"agent": "1", "cpu": "host", "ide2": ""},
    ],
)
async def test_what_the_operator_chose_is_left_alone(pve, clone_of, chosen):
    config = await clone_of(**chosen)
    kept = {key: value for key, value in chosen.items() if key != "scsi0"}
    assert {key: config.get(key, "") for key in kept} == kept
    # One call tags the clone, and the other turns its firewall on.
    assert (pve.count("configure"), pve.count("resize")) == (2, 0)


async def test_only_the_boot_disk_is_grown(clone_of):
    config = await clone_of(sata0="local-lvm:base-9001-disk-1,size=1G", **STOCK)
    assert (config["sata0"][-2:], config["scsi0"][-3:]) == ("1G", "40G")


async def test_a_token_that_may_not_mend_a_clone_still_starts_it_and_says_so(pve, clone_of):
    pve.denied = OPTIONAL
    with capture_logs() as logs:
        config = await clone_of(**STOCK)
    assert (config["cpu"], "ciupgrade" in config) == ("host", False)
    assert any("qm set 9001 --ciupgrade 0" in each.get("mend", "") for each in logs)


async def test_doctor_names_only_the_faults_that_the_token_may_not_mend(pve, tmp_path):
    pve.add_template(9001, "ubuntu", **STOCK)
    assert (await diagnose(settings_for(pve, "ubuntu"), tmp_path)).outcome == "ok"
    pve.denied = OPTIONAL
    finding = await diagnose(settings_for(pve, "ubuntu"), tmp_path)
    assert (finding.outcome, "--cpu" in finding.message) == ("warning", False)
    for mend in ("set 9001 --ciupgrade 0", "set 9001 --ipconfig0 ip=dhcp", "VM.Config.Disk"):
        assert mend in finding.message
    assert (await diagnose(settings_for(pve), tmp_path)).outcome == "ok"


@pytest.mark.parametrize(
    ("config", "denied", "outcome", "words"),
    [
        ({"name": "other"}, "", "failure", "is not the id or name of a template"),
        ({"net0": ""}, "", "failure", "qm set 9000 --net0"),
        ({"scsi0": ""}, "", "failure", "has no disk"),
        ({"ipconfig0": "ip=192.0.2.5/24,gw=192.0.2.1"}, "", "warning", "the same address"),
        ({}, "VM.Clone", "failure", "VM.Clone on /vms/9000"),
        ({}, "VM.PowerMgmt", "failure", "VM.PowerMgmt on /vms"),
        ({}, "VM.GuestAgent.Unrestricted", "failure", "VM.GuestAgent.Unrestricted or VM.Monitor"),
    ],
)
async def test_doctor_finds_what_only_the_operator_can_mend(
    pve, tmp_path, config, denied, outcome, words
):
    pve.add_template(9000, **{"name": "debian"} | config)
    pve.denied = {denied} - {""}
    finding = await diagnose(settings_for(pve), tmp_path)
    assert (finding.outcome, words in finding.message) == (outcome, True), finding
    assert not pve.count("clone")


async def test_privileges_on_the_pool_count_only_if_clones_go_there(pve, tmp_path):
    pve.granted_on = ("/pool/ci", "/vms/9000")
    assert (await diagnose(settings_for(pve, ids=(500, 509), pool="ci"), tmp_path)).outcome == "ok"
    assert (await diagnose(settings_for(pve, ids=(500, 509)), tmp_path)).outcome == "failure"


async def test_an_agent_reports_a_bad_template_as_it_starts(pve, tmp_path):
    with capture_logs() as logs:
        async with open_driver(settings_for(pve, "typo"), tmp_path, Network()):
            await until(lambda: logs)
    assert "'typo' is not the id or name of a template" in logs[0]["why"]
