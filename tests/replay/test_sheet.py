import csv
import io

import pytest
from msgspec.structs import replace

from hostler.core.model.jobs import PastJob
from hostler.replay import sheet
from hostler.replay.trace import BadTrace

AT = 1_776_892_234  # 2026-04-22T21:10:34Z
PLAIN = """\
job_id,run_id,workflow,job_name,labels,queued_at,duration_s
72589713761,24802861654,CI,"build, café",self-hosted;Linux,2026-04-22T21:10:34Z,1434.5
72589713858,24802861618,Lint,lint,,2026-04-22T21:11:34Z,11
"""
JOBS = [
    PastJob(
        id=72589713761,
        run_id=24802861654,
        workflow="CI",
        name="build, café",
        labels=("self-hosted", "linux"),
        queued_at=AT,
        duration_s=1434.5,
    ),
    PastJob(
        id=72589713858,
        run_id=24802861618,
        workflow="Lint",
        name="lint",
        queued_at=AT + 60,
        duration_s=11,
    ),
]
GERMAN = """\
sep=;
Jobs im April;;;

Duration (s);Notiz;Queued At;LABELS;Job Name;Workflow;Run ID;Job ID;
11;;22.04.2026 21:11:34;;lint;Lint;24.802.861.618;72589713858,00;
;;;;;;;;
1.434,5;x;22.04.2026 21:10:34;"self-hosted; Linux";build, café;CI;2,4802861654E+10;72589713761
"""


def read(text, dates=None, encoding="utf-8"):
    return sheet.read(io.BytesIO(text.encode(encoding)), "t.csv", dates)


def two_columns(*rows, delimiter="\t"):
    return "\n".join(map(delimiter.join, [("queued_at", "duration_s"), *rows]))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN, "utf-8"),
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN.replace("\n", "\r"), "utf-8"),
        ("\n".join("\t".join(row) for row in csv.reader(PLAIN.splitlines())), "utf-16"),
        (GERMAN, "utf-8"),
    ],
)
def test_a_csv_saved_by_a_spreadsheet_reads_the_same(text, encoding):
    trace = read(text, encoding=encoding)
    assert (trace.jobs, trace.notes) == (JOBS, [])


def test_a_legacy_encoding_changes_only_how_names_are_spelt():
    first, second = read(PLAIN, encoding="cp1252").jobs
    assert (first, second) == (replace(JOBS[0], name=r"build, caf\xe9"), JOBS[1])


def test_times_and_durations_are_enough_and_every_job_gets_an_id_of_its_own():
    jobs = read(two_columns(*[(str(AT), "5")] * 3)).jobs
    assert len({job.id for job in jobs}) == 3
    assert {(job.run_id, job.labels, job.duration_s) for job in jobs} == {(0, (), 5)}


def test_files_that_overlap_can_be_joined():
    trace = read(PLAIN + PLAIN)
    assert trace.jobs == JOBS
    assert "2 left out" in trace.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "2026-04-22 21:10:34",
        "2026-04-22T23:10:34.000+02:00",
        "2026-04-22 14:10:34 -0700",
        "2026/4/22 21:10:34 UTC",
        "4/22/26 9:10:34 PM",
        "22/04/2026 21:10:34",
        "22-Apr-26 21:10:34",
        "Wednesday, April 22, 2026 at 9:10:34\u202fp.m.",
        "46134.88234",
        "1776892234",
        "1776892234000",
    ],
)
def test_spellings_of_a_time(text):
    assert read(two_columns((text, "1"))).jobs[0].queued_at == AT


def test_day_and_month_are_never_guessed():
    unsure = [("4/4/2026 12:00:01 AM", "1"), ("4/5/2026 12:00:01 AM", "1")]

    def days_apart(*rows, dates=None):
        jobs = read(two_columns(*rows), dates).jobs
        return (jobs[1].queued_at - jobs[0].queued_at) / 86400

    with pytest.raises(BadTrace, match=r"line 3: queued_at '4/5/2026.*--dates dmy"):
        days_apart(*unsure)
    assert days_apart(*unsure, dates="mdy") == 1
    assert days_apart(*unsure, dates="dmy") == 30
    assert days_apart(*unsure, ("13/6/2026 0:00:01", "1")) == 30
    with pytest.raises(BadTrace, match="line 3: queued_at"):
        days_apart(("13/6/2026 0:00:01", "1"), ("6/13/2026 0:00:01", "1"))


@pytest.mark.parametrize(
    ("delimiter", "texts", "meant"),
    [
        (",", ["1.434"], [1.434]),
        (",", ['"1,434"', "2.5"], [1434, 2.5]),
        (";", ["1,434", "2,5"], [1.434, 2.5]),
        (";", ["1.434", "2,5"], [1434, 2.5]),
        (";", ["1\u00a0434", "0:03:50", "1,2E+03"], [1434, 230, 1200]),
        (";", ["1.434"], None),
        ("\t", ["1,434"], None),
    ],
)
def test_decimals_and_thousands_are_never_guessed(delimiter, texts, meant):
    text = two_columns(*((str(AT), each) for each in texts), delimiter=delimiter)
    if meant:
        assert [job.duration_s for job in read(text).jobs] == meant
    else:
        with pytest.raises(BadTrace, match=r"line 2: .*decimals or thousands"):
            read(text)


@pytest.mark.parametrize("rounded", ["2.48E+10", "24802900000"])
def test_run_ids_that_have_lost_digits_do_not_merge_runs(rounded):
    rows = f"7.26E+10,{rounded},{AT},1\n" * 2
    trace = read("job_id,run_id,queued_at,duration_s\n" + rows)
    assert [job.run_id for job in trace.jobs] == [0, 0]
    assert f"line 2: run_id '{rounded}' has lost digits" in trace.notes[0]


def test_times_that_have_lost_their_seconds_are_noted():
    assert "has no seconds" in read(two_columns(("4/22/2026 21:10", "1"))).notes[0]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("1,1,,,,2026-04-22T21:10:34Z,-1", "duration_s '-1' must be"),
        ("1,1,,,,2026-04-22T21:10:34Z,nan", "duration_s 'nan' must be"),
        ("1,1,,,,2026-04-22T21:10:34Z,1e99", "duration_s '1e99' must be"),
        ("1,1,,,,2026-04-22T21:10:34Z", "duration_s is empty"),
        ("1,1,,,,2026-04-22,1", "queued_at '2026-04-22' must be a date and a time"),
        ("1,1,,,,1.78E+09,1", "queued_at '1.78E+09' must be"),
        ("1,1,,,,\x1b[2J,1", r"queued_at '\x1b[2J' must be"),
        ("1,1,,,,2062-04-22T21:10:34Z,1", "queued_at '2062-04-22T21:10:34Z' makes the trace"),
        ("1,x,,,,2026-04-22T21:10:34Z,1", "run_id 'x' must be"),
        ("1,1,,,,2026-04-22T21:10:34Z,1,5", "has more cells than the header"),
        ('1,1,"CI,,,2026-04-22T21:10:34Z,1\n', "is not CSV"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, problem):
    with pytest.raises(BadTrace) as caught:
        read("\n" + PLAIN.replace("build, ", "build\n") + row)
    assert str(caught.value).startswith(f"t.csv, line 6: {problem}")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "no column queued_at or duration_s"),
        ("PK\x03\x04\x00" + "x" * 200_000, "must be a CSV"),
        ("queued_at,minutes\n", "no column duration_s;"),
        ("queued_at,duration_s,Queued at\n", "queued_at comes twice"),
    ],
    ids=["empty", "workbook", "lacking", "twice"],
)
def test_a_bad_header_is_explained(text, problem):
    with pytest.raises(BadTrace, match=problem):
        read(text)


@pytest.mark.parametrize("bound", ["MAX_BYTES", "MAX_JOBS"])
def test_size_is_bounded(monkeypatch, bound):
    monkeypatch.setattr(sheet, bound, 1)
    with pytest.raises(BadTrace, match="shorter period"):
        read(PLAIN)


def test_a_saved_trace_holds_no_formula_and_reads_back_the_same():
    names = ["=1+1", "\t@SUM(A1)", "-x", "+x", "'=x", "'tis", 'a";=1\n=2']
    jobs = [
        replace(JOBS[0], id=n, workflow=name, name=name, repository=name, labels=("=a", "b"))
        for n, name in enumerate(names, 1)
    ]
    sheet.write(jobs, file := io.StringIO())
    saved = [cell for row in csv.reader(io.StringIO(file.getvalue())) for cell in row]
    assert not [cell for cell in saved if cell.lstrip().startswith(tuple("=+-@"))]
    assert read(file.getvalue()).jobs == jobs


def test_a_real_trace(shared_data):
    trace = sheet.load(shared_data / "traces" / "iree.csv")
    assert (len(trace.jobs), len({job.run_id for job in trace.jobs})) == (23_499, 2_291)
