"""Both formats, in a process of their own, because logging is configured once for all."""

import json
import subprocess
import sys

import pytest

HOSTILE = "x\n2026-01-01T00:00:00Z [error] forged\r\x1b[2J\x9b\u2028\u202e\ud800"
PROGRAM = f"""
import logging, sys, warnings, structlog
from hostler import logs

hostile, secret = {HOSTILE!a}, "pass" + "word"
for as_json, stream in ((False, sys.stdout), (True, sys.stderr)):
    logs.configure(stream, as_json=as_json)
    structlog.get_logger().info("ours", name=hostile, nested=[hostile], raw=b"\\xff")
    logging.getLogger("botocore").warning("theirs: %s", hostile)
    try:
        raise ValueError(hostile)
    except ValueError:
        structlog.get_logger().warning("ours failed", exc_info=True)
        logging.getLogger("asyncio").exception("theirs failed")
logs.capture_the_rest()
warnings.warn(hostile)
raise KeyError(hostile)
"""


@pytest.fixture(scope="module")
def logged():
    return subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, timeout=60)


def test_hostile_text_forges_no_line_and_reaches_no_terminal(logged):
    lines = logged.stdout.decode().split("\n")
    assert all(line.isprintable() for line in lines)
    assert len([line for line in lines if line and not line.startswith("  ")]) == 4
    assert logged.stdout.count(b"Traceback") == 2
    assert b"password" not in logged.stdout + logged.stderr


def test_json_is_one_object_a_line_whoever_writes(logged):
    lines = [json.loads(line) for line in logged.stderr.decode("ascii").splitlines()]
    assert all({"timestamp", "level", "event"} <= line.keys() for line in lines)
    ours, theirs, *failures, warning, crash = lines
    assert (ours["name"], theirs["event"]) == (HOSTILE, f"theirs: {HOSTILE}")
    assert (theirs["logger"], warning["logger"]) == ("botocore", "py.warnings")
    assert [f"ValueError: {HOSTILE}" in line["exception"] for line in failures] == [True, True]
    assert "KeyError" in crash["exception"]


def test_a_log_that_cannot_be_written_stops_nothing():
    program = (
        "import os, structlog; from hostler import logs\n"
        "reader, writer = os.pipe(); os.close(reader); logs.configure(open(writer, 'w'))\n"
        "structlog.get_logger().info('unheard'); print('carried on')"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert ran.stdout == b"carried on\n"


def test_an_agents_last_words_are_json_too(tmp_path):
    words = "agent", "run", "--log-format", "json", "--config", tmp_path / "none.toml"
    ran = subprocess.run([sys.executable, "-m", "hostler", *words], capture_output=True, timeout=60)
    assert (ran.returncode, "none.toml" in json.loads(ran.stderr)["because"]) == (2, True)
