import json

import pytest
from click.testing import CliRunner

from hostler.cli import main, tables
from hostler.cli.operate import client

COLUMNS = ("id", "repository", "name", "status", "pool", "explanation")


@pytest.fixture
def jobs(monkeypatch):
    """What the coordinator lists."""
    rows = []

    class Client:
        def __init__(self, _path):
            self.listing = lambda name, ended: iter(rows)

    monkeypatch.setattr(client, "Client", Client)
    return rows


def job(number, name="test"):
    return dict.fromkeys(COLUMNS, "some") | {"id": number, "name": name, "labels": ["a", "b"]}


def listed(*options):
    result = CliRunner().invoke(main, ["jobs", "--all", *options], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_a_long_table_looks_like_a_short_one_and_keeps_text_as_text(jobs):
    jobs += job(1000, "[red]evil\x1b[2J\nline"), job(1001)
    short = listed().splitlines()
    jobs += map(job, range(300))
    long = listed().splitlines()
    assert (long[:3], len(long)) == (short, 303)


def test_a_table_in_batches_loses_no_row_and_has_one_heading(jobs, monkeypatch):
    monkeypatch.setattr(tables, "_ROWS_AT_ONCE", 250)
    jobs += map(job, range(600))
    assert [line.split()[0] for line in listed().splitlines()] == ["ID", *map(str, range(600))]


def test_later_batches_stay_under_the_headings(jobs, monkeypatch):
    jobs += job(1000, "a long name"), *map(job, range(5))
    whole = listed()
    monkeypatch.setattr(tables, "_ROWS_AT_ONCE", 2)
    assert listed() == whole


@pytest.mark.parametrize("count", [0, 1, 3])
def test_json_is_one_indented_document(jobs, count):
    jobs += (job(number, "two\nlines\u2028") for number in range(count))
    assert listed("--json") == json.dumps({"jobs": jobs}, indent=2) + "\n"
