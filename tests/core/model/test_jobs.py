from functools import reduce

from hypothesis import given
from hypothesis import strategies as st

from hostler.core.model.jobs import JobStatus, fold
from tests.core.samples import fact, job

facts = st.builds(
    fact, st.sampled_from(JobStatus), st.integers(0, 5), settled=st.booleans(), gated=st.booleans()
)


@given(st.lists(facts, min_size=1))
def test_a_job_is_completed_exactly_when_some_fact_said_so(history):
    completed = any(each.status is JobStatus.COMPLETED for each in history)
    folded = reduce(fold, history, None)
    assert (folded.status is JobStatus.COMPLETED) == completed == (folded.ended_at is not None)


@given(st.lists(facts), facts)
def test_folding_a_fact_twice_changes_nothing(history, last):
    once = fold(reduce(fold, history, None), last)
    assert fold(once, last) == once


def test_the_usual_order_needs_no_verifying():
    started = fold(job(), fact("in_progress", 5, runner_name="r"))
    assert (started.unverified_since, started.started_at, started.runner_name) == (None, 5, "r")


def test_a_late_queued_does_not_undo_a_start_but_a_read_can():
    unverified = fold(job("in_progress", 1, runner_name="r"), fact("queued", 2))
    assert (unverified.status, unverified.unverified_since) == (JobStatus.IN_PROGRESS, 2)
    settled = fold(unverified, fact("queued", 3, settled=True))
    assert (settled.status, settled.unverified_since, settled.runner_name) == (
        JobStatus.QUEUED,
        None,
        "",
    )


def test_a_read_that_was_overtaken_by_an_event_is_ignored():
    started = job("in_progress", 10)
    assert fold(started, fact("queued", 9, settled=True)) == started


def test_an_approval_is_fresh_demand():
    approved = fold(job("waiting"), fact("queued", 14_400))
    assert (approved.status, approved.queued_at) == (JobStatus.QUEUED, 14_400)


def test_a_job_with_a_deployment_is_unverified_from_the_first():
    assert job(at=3, gated=True).unverified_since == 3
