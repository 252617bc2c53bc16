"""The file as a whole: encodings, syntax, keys, variables and paths."""

import pytest

from hostler import config
from hostler.core.model.settings import ServerSettings
from tests.config.conftest import GITHUB, POOL


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_how_an_editor_saved_the_files_makes_no_difference(path, encoding, line_end):
    script = "echo é\necho two\n"
    text = f'{GITHUB}{POOL}pre_runner_script = """\n{script}"""\n'
    text += '[[runners]]\nlabels = "b"\ncount = 1\npre_runner_script_file = "pre.sh"\n'
    for file, content in ((path, text), (path.with_name("pre.sh"), script)):
        file.write_bytes(content.replace("\n", line_end).encode(encoding))
    assert [pool.pre_runner_script for pool in config.load(path, {}).pools] == [script, script]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\nrunner_group = '\xc9quipe'", "line 2 is not UTF-8"),
        (b"#" * (2**20 + 1), "larger than 1 MiB"),
        ("name = \u201cci\u201d".encode(), "curly quotes"),
        (b"\n\nretention = 30d\n", r'line 3.*in "quotes"'),
        (rb'state_dir = "C:\data"', "'single quotes'"),
        (b"```toml\n", "backticks"),
        (b"[pools]\n[pools]\n", "double brackets"),
        (b"a = " + b"[" * 5000, "too deep"),
        (b"a = " + b"9" * 5000, "too long a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_explained(path, content, expected):
    path.write_bytes(content)
    with pytest.raises(config.ConfigError, match=expected):
        config.load(path, {})


def test_a_missing_file_is_named(path):
    with pytest.raises(config.ConfigError, match=r"hostler\.toml: cannot be read \(No such file"):
        config.load(path, {})


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"pool": "lables = []"}, "pools[0].lables: is not a known key; did you mean labels?"),
        ({"pool": "Max-Age = 1"}, "did you mean max_age?"),
        ({"top": "[gihtub]"}, "gihtub: is not a known key; did you mean github?"),
        ({"top": "[store]\nzzz = 1"}, "use one of kind, retention, table"),
        ({"github": 'state_dir = "x"'}, "belongs in the top of the file"),
        ({"pool": "count = 2"}, "pools[0].count: is not a key of this table; it belongs in [[run"),
        ({"pools": '[pools]\nlabels = ["a"]'}, "start each with [[pools]]"),
        ({"top": "[[agent]]"}, "agent: must be a table"),
        ({"top": "[agent]"}, "agent.driver: is missing"),
        ({"pool": 'name = "big"\nmax = "lots"'}, 'pools[0].max (pool "big"): must be a whole'),
        ({"pool": "max = true"}, "must be a whole number"),
        ({"pool": "max = [1]"}, "must be a single value"),
        ({"pool": "max = 0x" + "f" * 5000}, "must be a whole number"),
        ({"pool": 'allow_public = "maybe"'}, "must be true or false"),
        ({"pool": 'registration = "pat"'}, "must be jit or token"),
        ({"github": "webhook_secret = 1.50"}, "must be one string, in quotes"),
        ({"top": 'name = "My CI"'}, "name: must be 1 to 24 lower-case"),
        ({"top": f'name = "{"a" * 25}"'}, "name: must be 1 to 24 lower-case"),
    ],
)
def test_a_wrong_key_is_named_with_its_mend(refusal, where, expected):
    assert expected in refusal(**where)


def test_defaults_may_be_spelt_out(load):
    spelt_out = 'reuse = false\ndocker = false\ndemand = "jobs"\nproviders = ["agents"]'
    assert load('[store]\nkind = "sqlite"', pool=spelt_out).pools == load().pools


def test_variables_fill_strings_numbers_and_lists_once(load):
    env = {"MAX": " 7\n", "LABELS": "A, b", "GROUP": "${MAX}", "PUBLIC": "True"}
    keys = 'max = "${MAX}"\nrunner_group = "${GROUP} $${x} $y"\nallow_public = "${PUBLIC}"'
    (pool,) = load(pools='[[pools]]\nlabels = "${LABELS},c"', pool=keys, env=env).pools
    assert (pool.max, pool.labels, pool.allow_public) == (7, ("a", "b", "c"), True)
    assert pool.runner_group == "${MAX} ${x} $y"


@pytest.mark.parametrize(
    ("line", "env", "expected"),
    [
        ('webhook_secret = "${HOOK}"', {}, "variable HOOK is not set"),
        ('webhook_secret = "${HOOK}"', {"HOOK": " \n"}, "variable HOOK is empty"),
        ('webhook_secret_file = "${HOOK}"', {"HOOK": ""}, "variable HOOK is empty"),
        ('webhook_secret = "${HOOK}"', {"HOOK": "\udcff"}, "not text"),
        ('webhook_secret = "${HOOK:-x}"', {"HOOK": "a"}, "write $${"),
        ('app_id = "${APP}"', {"APP": "my-app"}, "comes from the variable APP"),
    ],
)
def test_a_bad_variable_is_explained(refusal, line, env, expected):
    assert expected in refusal(github=line, env=env)


def test_an_inline_script_keeps_what_is_meant_for_its_shell(load):
    shell = "${HOME} ${PATH} ${INSTANCE_ID} ${GH_REPO} ${X:-y} ${#X} ${1} ${A[0]} $X $$"
    env = {"HOME": "/root", "GH_REPO": "other", "X": "x", "MIRROR": "m"}
    script = f"pre_runner_script = '{shell} ${{MIRROR}} $${{X}}'"
    (pool,) = load(pool=f"{script}\nscript_variables = ['MIRROR']", env=env).pools
    assert pool.pre_runner_script == shell + " m ${X}"


def test_an_unset_variable_in_a_script_offers_both_mends(refusal):
    message = refusal(pool="pre_runner_script = 'for f in *; do echo ${f}; done'")
    assert "$${f}" in message
    assert "_file" in message


def test_a_twin_is_never_expanded(load, tmp_path):
    (tmp_path / "text").write_text("${X} $${X}")
    loaded = load(
        github='webhook_secret_file = "text"',
        pool='pre_runner_script_file = "text"',
        env={"X": "x"},
    )
    assert loaded.github.webhook_secret.reveal() == "${X} $${X}"
    assert loaded.pools[0].pre_runner_script == "${X} $${X}"


def test_a_key_and_its_twin_cannot_both_be_given(refusal):
    assert refusal(github='token_file = "t"').startswith("github.token_file: is given as well")


def test_paths_start_at_the_file_or_at_home(load, tmp_path, monkeypatch):
    monkeypatch.chdir("/")
    assert load().state_dir == tmp_path / ".hostler"
    assert load('state_dir = "var/ci"').state_dir == tmp_path / "var/ci"
    assert str(load('state_dir = "~/ci"', env={"HOME": "/home/me"}).state_dir) == "/home/me/ci"
    assert [file.name for file in tmp_path.iterdir()] == ["hostler.toml"]


def test_access_needs_neither_githubs_secrets_nor_the_tls_key(path):
    path.write_text(
        'state_dir = "s"\n[server]\nlisten = ":9"\ntls_cert = "/c"\ntls_key = "/k"\n'
        '[github]\ntoken = "${UNSET}"'
    )
    state_dir, server = config.load_access(path, {})
    assert (state_dir, server.url) == (path.with_name("s"), "https://127.0.0.1:9")


def test_access_has_the_same_defaults_as_the_whole_file(load, path):
    loaded = load()
    assert config.load_access(path, {}) == (loaded.state_dir, ServerSettings())
    assert loaded.server == ServerSettings()
