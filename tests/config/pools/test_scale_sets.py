import pytest

SET = '[[pools]]\nname = "Arc-Set"\ndemand = "scale_set"\n'


def test_a_scale_sets_name_is_its_first_label(load):
    config = load(pools=SET)
    assert (config.pools[0].labels, config.warnings) == (("arc-set",), ())
    assert config.github.set_scopes == set(config.pools[0].scopes)
    assert load(pools=SET, pool='labels = ["GPU"]').pools[0].labels == ("arc-set", "gpu")


@pytest.mark.parametrize(
    "line",
    [
        "reuse = true",
        "rerun_interrupted = true",
        'registration = "token"',
        'repositories = ["api"]',
        'required_labels = ["gpu"]',
        'scope = ["acme", "other"]',
    ],
)
def test_what_a_scale_set_cannot_honour_is_refused(refusal, line):
    message = refusal(pools=SET, pool=line)
    assert f"pools[0].{line.split()[0]}" in message
    assert "scale" in message


def test_a_scale_set_needs_a_name(refusal):
    assert "pools[0].name" in refusal(pool='demand = "scale_set"')


def test_a_set_that_would_take_another_pools_jobs_is_warned_of(load):
    (warning,) = load(pool=SET + 'labels = ["self-hosted", "linux"]').warnings
    assert "takes that pool's jobs" in warning


def test_a_forecast_for_a_set_needs_a_webhook(load):
    (warning,) = load(pool=SET + 'warm = "auto"').warnings
    assert "set github.webhook_secret" in warning
