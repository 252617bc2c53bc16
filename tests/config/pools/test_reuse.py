import pytest

from hostler.core.model.pools import Limits


def test_a_reuse_pool_needs_no_labels_and_no_name(load):
    (pool,) = load(pools="[[pools]]\nreuse = true").pools
    assert (pool.name, pool.reuse, pool.labels) == ("reuse", True, ())


def test_each_key_of_reuse_reaches_its_setting(load, path):
    path.with_name("clean.sh").write_bytes(b"docker image prune -f\r\n")
    keys = 'claim_timeout = "30s"\nmax_uses = 5\ncleanup_script_file = "clean.sh"'
    (pool,) = load(pool=f"reuse = true\nreuse_across_repositories = true\n{keys}").pools
    assert pool.limits == Limits(claim_timeout_s=30, max_uses=5)
    assert (pool.reuse_across_repositories, pool.cleanup_script) == (
        True,
        "docker image prune -f\n",
    )


@pytest.mark.parametrize(
    ("keys", "key", "mend"),
    [
        ("max_uses = 5", "max_uses", "set reuse = true"),
        ('cleanup_script = "true"', "cleanup_script", "set reuse = true"),
        ("reuse = true\nmax_uses = 0", "max_uses", "1"),
        ('reuse = true\nrequired_labels = ["linux"]', "required_labels", "remove it"),
    ],
)
def test_a_key_that_could_not_work_is_refused(refusal, keys, key, mend):
    message = refusal(pool=keys)
    assert message.startswith(f"pools[0].{key}")
    assert mend in message


def test_a_reuse_pool_is_no_rival_for_a_plainer_pools_jobs(load):
    rival = '[[pools]]\nlabels = ["self-hosted", "linux", "big"]\nwarm = 1\n'
    assert load(pool=rival).warnings
    assert not load(pool=rival + "reuse = true").warnings
