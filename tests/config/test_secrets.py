import base64
import textwrap
import traceback

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from hostler.config import ConfigError
from tests.config.pem import PKCS1, PKCS8, as_pem

APP = '[github]\nscope = "acme"\napp_id = 1\n'


def body_of(text):
    return "".join(text.splitlines()[1:-1])


PASTED = {
    "as it is": lambda text: text,
    "escaped": lambda text: text.replace("\n", "\\n"),
    "escaped CRLF in quotes": lambda text: '"' + text.replace("\n", "\\r\\n") + '"\n',
    "on one line": lambda text: text.replace("\n", " "),
    "lines joined": lambda text: text.replace("\n", ""),
    "indented": lambda text: textwrap.indent(text, "    "),
    "from Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "base64": lambda text: base64.encodebytes(text.encode()).decode(),
    "body alone": body_of,
}


@pytest.mark.parametrize("layout", [PKCS1, PKCS8], ids=["PKCS#1", "PKCS#8"])
@pytest.mark.parametrize("paste", PASTED.values(), ids=PASTED)
def test_a_private_key_survives_pasting(load, rsa_key, layout, paste):
    env = {"KEY": paste(as_pem(rsa_key, layout))}
    auth = load(base=APP, github='private_key = "${KEY}"', env=env).github.auth
    assert (auth.app_id, auth.private_key.reveal()) == ("1", as_pem(rsa_key, PKCS8))


def public(key):
    layout = pem.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(pem.Encoding.PEM, layout).decode()


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda key: "keys/app.pem", "private_key_file"),
        (lambda key: "/run/secrets/app", "private_key_file"),
        (public, "is a public key"),
        (lambda key: as_pem(key, PKCS1, b"pw"), "is encrypted"),
        (lambda key: as_pem(key, PKCS8, b"pw"), "is encrypted"),
        (lambda key: as_pem(key, pem.PrivateFormat.OpenSSH), "is an SSH key"),
        (lambda key: as_pem(ec.generate_private_key(ec.SECP256R1())), "is not an RSA key"),
        (lambda key: as_pem(key)[:500], "cut short"),
        (lambda key: "0123456789abcdef" * 2, "is not a private key"),
    ],
)
def test_the_wrong_kind_of_key_is_named(refusal, rsa_key, make, expected):
    message = refusal(base=APP, github='private_key = "${KEY}"', env={"KEY": make(rsa_key)})
    assert message.startswith("github.private_key: ")
    assert expected in message


@pytest.mark.parametrize(
    "pasted",
    ["ghp_x", " ghp_x\r\n", "\ufeffghp_x\n", '"ghp_x"\n', "Bearer ghp_x", "'token ghp_x'"],
)
def test_a_token_survives_pasting(load, tmp_path, pasted):
    (tmp_path / "token").write_bytes(pasted.encode())
    loaded = load(
        '[server]\nadmin_token = "${T}"',
        base='[github]\nscope = "acme"\ntoken_file = "token"',
        env={"T": pasted},
    )
    assert loaded.github.auth.token.reveal() == loaded.server.admin_token.reveal() == "ghp_x"
    assert "ghp_x" not in repr(loaded)


def test_a_webhook_secret_loses_only_what_surrounds_it(load):
    loaded = load(github='webhook_secret = "${S}"', env={"S": '\ufeff "token é  x" \r\n'})
    assert loaded.github.webhook_secret.reveal() == '"token é  x"'


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("", "github: has no credentials"),
        ("app_id = 1", "github.private_key: is missing"),
        ('private_key_file = "app.pem"', "github.app_id: is missing"),
        ('app_id = 1\ntoken = "t"', "github.token: is given as well as an App"),
        ('private_key = ""', "github.private_key: is empty"),
        ('token = ""', "github.token: is empty"),
        ('token = "$GITHUB_TOKEN"', "write ${NAME}"),
        ('token = "a\\nb"', "cannot go in an HTTP header"),
        ('token = "ghp_\u2026"', "cannot go in an HTTP header"),
        ('token_file = "app.pem"', "app.pem is a key, not a token"),
        ('app_id = 1\nprivate_key_file = "gone.pem"', "gone.pem cannot be read"),
    ],
)
def test_unusable_credentials_are_explained(refusal, tmp_path, rsa_key, lines, expected):
    (tmp_path / "app.pem").write_text(as_pem(rsa_key))
    assert expected in refusal(base='[github]\nscope = "acme"', github=lines)


@pytest.mark.parametrize("app_id", ["123", "Iv1.8a61f9b3a7aba766", "Iv23liAbCdEf"])
def test_an_app_goes_by_its_id_or_its_client_id(load, rsa_key, app_id):
    base = f'[github]\nscope = "acme"\napp_id = "{app_id}"\nprivate_key = "${{KEY}}"'
    assert load(base=base, env={"KEY": as_pem(rsa_key)}).github.auth.app_id == app_id


def test_an_app_cannot_serve_an_enterprise(refusal, rsa_key):
    message = refusal(
        base=APP,
        github='private_key = "${KEY}"',
        pool='scope = "enterprises/acme"',
        env={"KEY": as_pem(rsa_key)},
    )
    assert message.startswith('pools[0].scope (pool "linux"): GitHub does not let an App')


@pytest.mark.parametrize(
    "lines",
    [
        'token = "hunter2 x"',
        "token = hunter2",
        'token = ["hunter2"]',
        'tokn = "hunter2"',
        'token_file = "hunter2"',
        'token_file = "/hunter2/x"',
        '[network]\nproxy_file = "http://me:hunter2@proxy.test"',
        'app_id = "hunter2"',
        'private_key = "hunter2"',
        'private_key_file = "-----BEGIN hunter2"',
        'webhook_secret = "hunter2${"',
        'url = "https://me:hunter2@git.example"',
        'token = "t"\nscope = "https://me:hunter2@git.example/acme"',
        '[network]\nproxy = "http://me:hunter2/@proxy:3128"',
    ],
)
def test_no_error_shows_a_secret_even_one_in_the_wrong_place(load, lines):
    with pytest.raises(ConfigError) as caught:
        load(base="[github]", github=lines)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
