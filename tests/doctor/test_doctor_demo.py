"""The demo is the first installation that a newcomer examines."""

import pytest

from hostler.config import load
from hostler.demo import scenario
from hostler.doctor import examine

pytestmark = pytest.mark.system


async def test_doctor_finds_no_failure_in_the_demo(tmp_path):
    async with scenario.running(tmp_path) as demo:
        findings = await examine(load(demo.config_path, environ={}), status=lambda: None)
    assert [each.outcome for each in findings if each.check == "webhook"] == ["ok"]
    assert [each.message for each in findings if each.outcome == "failure"] == []
