from hostler.core.model.jobs import JobFact, JobStatus, fold
from hostler.core.model.machines import Machine, Runner, Status
from hostler.core.model.pools import Limits
from hostler.core.model.scope import Repository, Scope

ACME = Scope("acme")
API = Repository("acme/api", public=False)


def fact(status="queued", at=0, id=1, **fields):
    fields = {"repository": API, "labels": ("linux",), "name": "build", "run_id": 7} | fields
    return JobFact(id=id, status=JobStatus(status), created_at=0, seen_at=at, **fields)


def job(status="queued", at=0, id=1, **fields):
    return fold(None, fact(status, at, id, **fields))


def machine(id="m", status="running", since=0, scope=ACME, busy=False, **fields):
    status = Status(status)
    has_runner = status in (Status.REGISTERING, Status.RUNNING, Status.DRAINING)
    defaults = {
        "pool": "linux",
        "provider": "agents",
        "launch_id": "l",
        "limits": Limits(),
        "created_at": since,
        "runner": Runner(id, scope) if has_runner else None,
        "guest_busy": busy,
        "job_started_at": since if busy else None,
    }
    return Machine(id=id, status=status, since=since, **defaults | fields)
