"""Gives the stand-in for GitHub a past."""


def ran(github, queued_at, *, wait_s=5, duration_s=60, labels=("linux",), job=None, **options):
    """A job of acme/api that a runner took and finished: a new one, or else `job`."""
    job = job or github.queue_job("acme/api", labels, **options)
    runner = github.register("acme/api", f"runner-{job.id}", job.labels)
    github.connect(runner)
    assert github.pick_up(runner) is job
    github.finish_job(job)
    job.created_at, job.started_at = queued_at, queued_at + wait_s
    job.completed_at = job.started_at + duration_s
    return job
