import base64
import gzip

import pytest

SCRIPT = "#!/bin/sh\necho ready\n"
NOT_SCRIPTS = [
    ("#cloud-config\nwrite_files:\n- content: |\n    reboot\n", "cloud-init's #cloud-config"),
    ("\n  #Cloud-Config\n", "cloud-init's #cloud-config"),
    ("# Tools\n---\npackages:\n  - jq\n", "cloud-init's YAML"),
    ("#include\nhttps://example.com/a\n", "cloud-init's #include list"),
    ("#cloud-boothook\n#!/bin/sh\n", "a cloud-init boot hook"),
    ("## template: jinja\n#!/bin/sh\n", "a cloud-init Jinja template"),
    ('Content-Type: multipart/mixed; boundary="//"\nMIME-Version: 1.0\n', "a MIME multipart"),
    ("<powershell>\nGet-Date\n</powershell>\n", "PowerShell"),
    ("$ErrorActionPreference = 'Stop'\n", "PowerShell"),
    ("@ECHO OFF\n", "a Windows batch file"),
    ('{\n  "ignition": {}\n}\n', "JSON"),
    ("<!DOCTYPE html>\n", "a web page"),
    (base64.encodebytes(SCRIPT.encode()).decode(), "base64"),
]


@pytest.mark.parametrize("key", ["pre_runner_script", "cleanup_script"])
@pytest.mark.parametrize(("text", "what"), NOT_SCRIPTS)
def test_what_is_not_a_script_is_refused_by_its_name(refusal, path, key, text, what):
    file = path.with_name("user-data")
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert f"{key}_file: {file} is {what}" in refusal(pool=f'reuse = true\n{key}_file = "{file}"')
    assert f"{key}: is {what}" in refusal(pool=f"reuse = true\n{key} = '''{text}'''")


@pytest.mark.parametrize(
    "content", [gzip.compress(SCRIPT.encode(), mtime=0), b"\x7fELF\x02\x01\x01\0"]
)
def test_a_binary_file_is_refused(refusal, path, content):
    path.with_name("setup").write_bytes(content)
    assert "check that it is the right file" in refusal(pool='pre_runner_script_file = "setup"')


@pytest.mark.parametrize(
    "text",
    [
        "# include the tools\napt-get install jq\n",
        "#includes jq\ntrue\n",
        "cat >/tmp/a <<END\n#cloud-config\npackages:\nEND\n",
        '{ "$tool" --version; } >/tmp/log\n',
        "param() { true; }\n",
        "#!/usr/bin/env pwsh\n$ErrorActionPreference = 'Stop'\n",
    ],
)
def test_a_script_that_only_resembles_those_is_kept(load, text):
    assert load(pool=f"pre_runner_script = '''{text}'''").pools[0].pre_runner_script == text


def test_an_indented_first_line_still_chooses_the_interpreter(load):
    pool = "pre_runner_script = '''\n\n  #!/bin/bash -e\n  false\n'''"
    assert load(pool=pool).pools[0].pre_runner_script == "#!/bin/bash -e\n  false\n"


@pytest.mark.parametrize(
    ("line", "what"), [("apt-get\u00a0update", "an invisible"), ("apt-get \\ \nupdate", "a space")]
)
def test_damage_from_pasting_gets_a_warning_with_its_line(load, line, what):
    (warning,) = load(pool=f"pre_runner_script = '''true\n{line}'''").warnings
    assert f"line 2 of its pre-runner script has {what}" in warning
