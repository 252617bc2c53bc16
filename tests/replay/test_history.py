from hostler.replay.fetching import from_history


def row(number, queued_at, started_at, ended_at, conclusion="success"):
    names = {"run_id": 1, "repository": "acme/api", "name": "test", "labels": ["linux"]}
    times = {"queued_at": queued_at, "started_at": started_at, "ended_at": ended_at}
    return {"id": number, "workflow": "CI", "conclusion": conclusion, **names, **times}


def test_only_jobs_whose_start_and_end_were_seen_count_and_older_pages_are_not_read():
    rows = iter(
        [
            row(1, 900, 910, None, None),
            row(2, 800, 840, 900),
            row(3, 800, None, 890, "cancelled"),
            row(4, 800, None, 880),
            row(5, 700, 710, 870, "expired"),
            row(6, 400, 410, 860),
            row(7, 300, 310, 499),
            unread := row(8, 200, 210, 300),
        ]
    )
    trace = from_history(rows, since=500)
    assert [(job.id, job.queued_at, job.duration_s) for job in trace.jobs] == [(2, 800, 60)]
    assert trace.notes == ["Jobs whose start or end the coordinator did not see are left out: 2."]
    assert list(rows) == [unread]
