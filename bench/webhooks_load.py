"""Signed `workflow_job` deliveries, and a sender light enough to leave the receiver the limit."""

import asyncio
import hmac
import itertools
import json
import re
import time
from collections import Counter

from hostler.demo.github import Actions, documents
from tests.support.serve import SECRET

BODY_BYTES = 12 * 1024
REPOSITORIES = 20
JOBS_PER_RUN = 5
ACTIONS = ("queued", "in_progress", "completed")
AHEAD = 500  # jobs that are queued before the first starts, and that start before the first ends
MAX_CONNECTIONS = 500
TIMEOUT_S = 10  # GitHub's

_JOB, _RUN = 987_654_321_001, 987_654_321_002  # stand for the ids, in a template


class Deliveries:
    """Each is about a job of its own, or takes an earlier one's job a step further."""

    def __init__(self):
        self.jobs = 0
        self._templates = [_templates(f"acme/r{number}") for number in range(REPOSITORIES)]

    def until(self, enough):
        """Begin jobs until `enough()`, then see those to their ends."""
        first = self.jobs
        for step in itertools.count(first):
            if step == self.jobs and not enough():
                self.jobs += 1
            if step - 2 * AHEAD >= self.jobs:
                return
            for stage, action in enumerate(ACTIONS):
                if first <= (job := step - stage * AHEAD) < self.jobs:
                    yield self._request(job, action)

    def _request(self, job, action):
        run = job // JOBS_PER_RUN
        template = self._templates[run % REPOSITORIES][action]
        body = template % {b"job": 10**11 + job, b"run": 10**10 + run}
        return (
            "POST /webhook HTTP/1.1\r\n"
            "Host: 127.0.0.1\r\n"
            "Accept: */*\r\n"
            "User-Agent: GitHub-Hookshot/0000000\r\n"
            "Content-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n"
            f"X-GitHub-Delivery: {job}-{action}\r\n"
            "X-GitHub-Event: workflow_job\r\n"
            "X-GitHub-Hook-ID: 1\r\n"
            "X-GitHub-Hook-Installation-Target-ID: 1\r\n"
            "X-GitHub-Hook-Installation-Target-Type: organization\r\n"
            f"X-Hub-Signature-256: sha256={hmac.digest(SECRET.encode(), body, 'sha256').hex()}\r\n"
            "\r\n"
        ).encode() + body


def _templates(repository):
    """The stand-in's payloads, with as many steps as bring each to `BODY_BYTES`."""
    github = Actions()
    github.add_repository(repository)
    job = github.queue_job(repository, ["self-hosted", "linux"], ["true"])
    job.id, job.run_id = _JOB, _RUN
    templates = {}
    for action in ACTIONS:
        payload = documents.workflow_job("https://github.com", action, job, None)
        progress = {"status": action, "conclusion": "success" if action == "completed" else None}
        runner_name = None if action == "queued" else f"runner-{_JOB}"
        payload["workflow_job"] |= progress | {"runner_name": runner_name}
        steps, at = payload["workflow_job"]["steps"], payload["workflow_job"]["created_at"]
        while len(text := json.dumps(payload, separators=(",", ":"))) < BODY_BYTES:
            number = len(steps) + 1
            step = {"name": f"Run step {number} of the job", "number": number}
            steps.append(step | progress | {"started_at": at, "completed_at": at})
        text = text.replace(str(_JOB), "%(job)d").replace(str(_RUN), "%(run)d")
        templates[action] = text.encode()
    return templates


class Sender:
    def __init__(self, port, *, keep_alive=True):
        self.statuses = Counter()  # 0 for no answer
        self._port = port
        self._keep_alive = keep_alive
        self._idle = []
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS)

    async def at_rate(self, requests, per_s):
        """Send each when it is due, whatever became of the others, and time it from then."""
        latencies_s, began = [], time.monotonic()

        async def send(request, due_at):
            await self._send(request, due_at)
            latencies_s.append(time.monotonic() - due_at)

        async with asyncio.TaskGroup() as tasks:
            for number, request in enumerate(requests):
                due_at = began + number / per_s
                await asyncio.sleep(due_at - time.monotonic())
                tasks.create_task(send(request, due_at))
        return latencies_s

    async def flat_out(self, requests, at_once):
        async def keep_sending():
            for request in requests:
                await self._send(request, time.monotonic())

        await asyncio.gather(*(keep_sending() for _ in range(at_once)))

    def close(self):
        while self._idle:
            self._idle.pop()[1].close()

    async def _send(self, request, due_at):
        try:
            async with asyncio.timeout_at(due_at + TIMEOUT_S), self._connections:
                status = await self._exchange(request)
        except (OSError, EOFError):
            status = 0
        self.statuses[status] += 1

    async def _exchange(self, request):
        reader, writer = (
            self._idle.pop()
            if self._idle
            else await asyncio.open_connection("127.0.0.1", self._port)
        )
        try:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
        except BaseException:
            writer.close()
            raise
        if self._keep_alive:
            self._idle.append((reader, writer))
        else:
            writer.close()
        return int(head.split(b" ", 2)[1])
