"""A limit that ends jobs, machines or history needs its unit."""

import pytest
from click.testing import CliRunner

from hostler.cli import main

LIMITS = ["job_timeout", "boot_timeout", "idle_timeout", "max_age", "claim_timeout"]


@pytest.mark.parametrize("typed", ["360", '" 360"', '"${LIMIT}"'])
@pytest.mark.parametrize("key", LIMITS)
def test_a_bare_limit_is_refused_with_both_readings(refusal, key, typed):
    message = refusal(pool=f"reuse = true\n{key} = {typed}", env={"LIMIT": "360"})
    assert key in message
    assert '"360s" for 360 seconds, or "360m" for 360 minutes' in message


def test_history_and_orphans_need_a_unit_too(refusal):
    assert '"30s" for 30 seconds, or "30d" for 30 days' in refusal("[store]\nretention = 30")
    assert '"2.5m"' in refusal("[timing]\norphan_grace = 2.5")


def test_months_of_history_are_not_taken_for_minutes(load, refusal):
    assert '"6min" for 6 minutes, or "180d" for 6 months' in refusal('[store]\nretention = "6m"')
    assert load('[store]\nretention = "6min"').store.retention_s == 360
    assert load('[store]\nretention = "1h30m"').store.retention_s == 5400


def test_zero_and_intervals_need_none(load):
    config = load("[timing]\npoll = 30\norphan_grace = 0", pool="idle_timeout = 0")
    assert (config.timing.poll_s, config.timing.orphan_grace_s) == (30, 0)
    assert config.pools[0].limits.idle_timeout_s == 0


@pytest.mark.parametrize(
    ("words", "reading"),
    [("costs --since 7", "7d"), ("replay - --since 7", "7d"), ("agent token --ttl 7", "7m")],
)
def test_so_do_the_commands_periods(words, reading):
    result = CliRunner().invoke(main, words.split())
    assert result.exit_code == 2
    assert f'"7s" for 7 seconds, or "{reading}"' in result.output
