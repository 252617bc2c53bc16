import pytest

DYNAMODB = '[store]\nkind = "dynamodb"'
EC2 = 'ec2.launch_template = "ci-1"\n'


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("warm = 2", (2, None)),
        ('warm = "auto"', (0, 20)),
        ('warm = " Auto"\ntarget_wait = "1m"', (0, 60)),
    ],
)
def test_warm_is_a_number_or_a_wait_to_aim_for(load, keys, expected):
    (pool,) = load(pool=keys).pools
    assert (pool.warm, pool.target_wait_s) == expected


def test_standbys_go_with_spot_that_may_fall_back(load):
    (pool,) = load(DYNAMODB, pool=EC2 + "ec2.standby = 3\nec2.spot = true").pools
    assert pool.standby == 3


def test_standbys_in_a_pool_that_is_always_full_are_warned_of(load):
    (warning,) = load(DYNAMODB, pool=EC2 + "ec2.standby = 1\nmin = 2\nmax = 2").warnings
    assert "no capacity to make a standby" in warning


@pytest.mark.parametrize(
    ("keys", "key", "mend"),
    [
        ('warm = "automatic"', "warm", 'or "auto"'),
        ("target_wait = 5", "target_wait", 'set warm = "auto"'),
        ("warm = 1\ntarget_wait = 5", "target_wait", 'set warm = "auto"'),
        ('warm = "auto"\ntarget_wait = 0', "target_wait", "from 1ms"),
        (EC2 + 'ec2.standby = 1\nec2.spot = "only"', "ec2.standby", "set spot = true"),
    ],
)
def test_a_wrong_size_is_named_with_its_mend(refusal, keys, key, mend):
    message = refusal(DYNAMODB, pool=keys)
    assert message.startswith(f"pools[0].{key}")
    assert mend in message
