import base64
import os
import time
from dataclasses import replace

import pytest
import trustme

from hostler.guest.bundle import render_user_data
from hostler.guest.mail.first_orders import why_unusable
from hostler.guest.protocol import Download, Ending, Orders, RunnerOrder, Signal
from hostler.guest.provisioning.environment import platform
from hostler.guest.settings import Ec2, Settings
from tests.guest.rig import JIT


def download(name):
    folder = "https://github.com/actions/runner/releases/download/v2.336.0"
    return Download(f"{folder}/actions-runner-{name}-2.336.0.tar.gz", "0" * 64, "", "2.336.0", name)


def test_one_report_says_booted_and_names_the_first_orders_runner(rig):
    rig.listener()
    rig.change(first_orders=Orders(1, 100, JIT))
    rig.boot()
    rig.reported(signal=Signal.UD_REG_OK, runner_name="r1", orders_seq=1)
    assert not [each for each in rig.mailbox.reports if each.signal and not each.runner_name]


def test_first_orders_set_the_deadline(rig):
    rig.listener()
    rig.change(first_orders=Orders(1, 0.7, JIT))
    rig.boot()
    last = rig.ended()
    assert (last.ending, last.runner_name) == (Ending.EXPIRED, "r1")


def test_the_mailbox_replaces_first_orders_that_went_stale_during_the_boot(rig):
    rig.listener('mark config "$ACTIONS_RUNNER_INPUT_JITCONFIG"; listen; await start')
    rig.change(first_orders=Orders(1, 0.1, JIT))
    rig.boot(pre_runner_script="sleep 0.1")
    assert rig.reported(signal=Signal.UD_OK).runner_name == ""
    rig.mailbox.order(runner=RunnerOrder("r1", jit_config="fresh"))
    assert rig.marked("config") == "fresh"


def test_first_orders_of_a_launch_that_was_held_up_are_passed_over(rig):
    rig.listener()
    rig.change(first_orders=Orders(1, 100, JIT), first_orders_at=time.time() - 101)
    rig.boot()
    assert rig.reported(signal=Signal.UD_OK).runner_name == ""


def test_a_machine_with_no_runner_passes_over_first_orders_with_no_download(rig):
    rig.change(first_orders=Orders(1, 100, JIT))
    rig.boot()
    report = rig.reported(signal=Signal.UD_OK)
    assert (report.runner_name, report.needs_runner) == ("", platform())


@pytest.mark.parametrize(
    ("offered", "needed", "usable"),
    [
        ("linux-x64", "linux-x64", True),
        ("linux-x64", "linux-arm64", False),
        ("linux-arm64", "linux-arm", False),
        ("linux-x64", "", True),
        ("", "linux-x64", True),  # as an earlier release stored them
    ],
)
def test_a_download_for_another_platform_is_no_use(offered, needed, usable):
    orders = Orders(1, 100, replace(JIT, download=download(offered)))
    assert (not why_unusable(orders, 0, needed)) == usable


def test_user_data_with_a_jit_config_a_download_token_and_an_authority_fits_ec2():
    def secret(length):
        return base64.b64encode(os.urandom(length))[:length].decode()

    authority = "".join(trustme.CA().cert_pem.bytes().decode() for _ in range(4))[:2100]
    offer = replace(download("linux-arm64"), token=secret(1200))
    ec2 = Ec2(
        region="ap-southeast-2",
        table="hostler",
        metadata_url="http://127.0.0.1:9",
        dynamodb_url="https://dynamodb.ap-southeast-2.amazonaws.com",
        ec2_url="https://ec2.ap-southeast-2.amazonaws.com",
        mailbox="AROA" + "X" * 17,
        proxy="http://someone:password@proxy.example.com:3128",
        ca_pem=authority,
    )
    first = Orders(1, 300, RunnerOrder("r" * 64, jit_config=secret(4600), download=offer))
    settings = Settings(
        "0" * 64, "/var/lib/hostler", ec2=ec2, first_orders=first, own_root=True, end="poweroff"
    )
    assert len(render_user_data(settings).encode()) < 16_000
