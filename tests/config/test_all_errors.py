"""One run of `check` lists every error of a file."""

import pytest

from hostler.config.errors import MAX_SHOWN

MANY = """
nmae = "ci"
[server]
tls_cert = "cert"
[github]
scope = "acme"
[timing]
sweep = "soon"
poll = -1
[[pools]]
name = "big"
labels = "a"
max = "lots"
lables = "b"
env = { A = [], B = "${UNSET}" }
ec2.spot = "maybe"
[[pools]]
labels = "b"
min = 3
max = 2
max_uses = 5
required_labels = "gpu"
[[runners]]
labels = "c"
count = 1
scope = "acme/api"
runner_group = "g"
"""


def addresses(message, path):
    return [line.removeprefix(f"{path}: ").split(": ")[0] for line in message.splitlines()]


def test_keys_and_rules_in_every_table_are_reported_together_and_once(refusal, path):
    assert sorted(addresses(refusal(MANY, base="", pools=""), path)) == [
        "github",
        "nmae",
        'pools[0].ec2.launch_template (pool "big")',
        'pools[0].ec2.spot (pool "big")',
        'pools[0].env.A (pool "big")',
        'pools[0].env.B (pool "big")',
        'pools[0].lables (pool "big")',
        'pools[0].max (pool "big")',
        'pools[1].max (pool "b")',
        'pools[1].max_uses (pool "b")',
        'pools[1].required_labels (pool "b")',
        'runners[0].runner_group (pool "c")',
        "server.tls_key",
        "timing.poll",
        "timing.sweep",
    ]


def test_a_table_with_an_error_causes_no_false_ones_in_those_that_read_it(refusal, path):
    message = refusal(github='url = "a b"', pool="max_uses = 5\n[[pools]]\nlabels = 'b'")
    assert addresses(message, path) == ["github.url", 'pools[0].max_uses (pool "linux")']


def test_the_list_has_a_bound(refusal):
    lines = refusal(pool="\n".join(f"key{n} = 1" for n in range(MAX_SHOWN + 7))).splitlines()
    assert (len(lines), lines[-1]) == (MAX_SHOWN + 1, "and 7 more")


def test_an_attributes_name_is_not_a_key(refusal):
    assert "did you mean memory?" in refusal(pool='agents.memory_mib = "1G"')


def test_an_error_in_github_does_not_hide_one_in_the_networks_certificates(refusal, path):
    message = refusal('[network]\nca_file = "none.pem"', github="scoep = 1")
    assert addresses(message, path) == ["network.ca_file", "github.scoep"]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (
            {"top": 'pools = ["a"]', "pools": ""},
            "pools[0]: must be a table; start each with [[pools]]",
        ),
        (
            {"pool": 'schedules = ["mon"]'},
            "pools[0].schedules[0]: must be a table; start each with [[pools.schedules]]",
        ),
    ],
)
def test_a_list_of_strings_in_place_of_tables_gets_the_header_to_use(refusal, where, expected):
    assert refusal(**where) == expected


def test_only_a_provider_with_standbys_is_taken_for_a_schedules_standby(refusal):
    schedule = '[[pools.schedules]]\ndays = "mon"\ntime_zone = "UTC"\n'
    assert "did you mean standby?" in refusal(pool=schedule + "ec2.standby = 1")
    assert "it belongs in [[pools]]" in refusal(pool=schedule + "agents.cpus = 1")
