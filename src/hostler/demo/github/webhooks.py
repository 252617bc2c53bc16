"""Webhooks: signed, sent concurrently, given ten seconds and never retried."""

import asyncio
import hmac
import itertools
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlencode

import aiohttp

from .auth import App
from .model import Job, Json

TIMEOUT_S = 10.0


@dataclass(eq=False)
class Delivery:
    action: str
    job: Job
    payload: Json = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    status: int | None = None  # of its latest attempt; 0 if that got no answer


@dataclass(frozen=True)
class Attempt:
    """A line of the delivery log."""

    id: int
    delivery: Delivery
    at: float
    duration_s: float
    status: int
    redelivery: bool


class Webhook:
    """Set `drop` or `hold` to choose deliveries. Repeat or reorder them with `send`."""

    def __init__(
        self,
        url: str,
        secret: str,
        form: bool,
        payload: Callable[[str, Job], Json],
        *,
        number: int,
        owner: str | App | None,
        clock: Callable[[], float],
    ) -> None:
        self.id = number
        self.owner = owner  # with None it hears of every job, and no API shows it
        self.url = url
        self.form = form
        self.log: list[Attempt] = []
        self.drop: Callable[[Delivery], bool] = lambda _: False
        self.hold: Callable[[Delivery], bool] = lambda _: False
        self.deliveries: list[Delivery] = []  # one for every event, whatever became of it
        self.held: list[Delivery] = []
        self._secret = secret
        self._clock = clock
        self._attempt_ids = itertools.count(number * 2**34)
        self._payload = payload
        self._sending: set[asyncio.Task[int]] = set()

    def build(self, job: Job, action: str | None = None) -> Delivery:
        """A delivery about the job as it is now, signed but not sent."""
        action = action or job.status
        payload = self._payload(action, job)
        text, content_type = json.dumps(payload, separators=(",", ":")), "application/json"
        if self.form:
            text, content_type = urlencode({"payload": text}), "application/x-www-form-urlencoded"
        body = text.encode()
        headers = {
            "Content-Type": content_type,
            "User-Agent": "GitHub-Hookshot/0000000",
            "X-GitHub-Event": "workflow_job",
            "X-GitHub-Delivery": str(uuid.uuid4()),
            "X-GitHub-Hook-ID": str(self.id),
            "X-GitHub-Hook-Installation-Target-Type": "repository",
            "X-GitHub-Hook-Installation-Target-ID": str(job.repository.id),
        }
        if key := self._secret.encode():
            headers["X-Hub-Signature"] = "sha1=" + hmac.digest(key, body, "sha1").hex()
            headers["X-Hub-Signature-256"] = "sha256=" + hmac.digest(key, body, "sha256").hex()
        return Delivery(action, job, payload, headers, body)

    def announce(self, action: str, job: Job) -> None:
        if isinstance(self.owner, str) and self.owner not in job.repository.scopes:
            return
        delivery = self.build(job, action)
        self.deliveries.append(delivery)
        if self.hold(delivery):
            self.held.append(delivery)
        elif not self.drop(delivery):
            task = asyncio.create_task(self.send(delivery))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)

    async def send(self, delivery: Delivery) -> int:
        """Make one attempt. Like a redelivery, a second keeps the GUID."""
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_S)
        began = self._clock()
        try:
            async with aiohttp.request(
                "POST",
                self.url,
                data=delivery.body,
                headers=delivery.headers,
                timeout=timeout,
                allow_redirects=False,
            ) as response:
                status = response.status
        except (aiohttp.ClientError, TimeoutError):
            status = 0
        self.record(delivery, status, self._clock() - began)
        return status

    def record(self, delivery: Delivery, status: int, duration_s: float = 0) -> None:
        """Log an attempt that has just ended."""
        number, began = next(self._attempt_ids), self._clock() - duration_s
        again = delivery.status is not None
        self.log.append(Attempt(number, delivery, began, duration_s, status, again))
        delivery.status = status

    async def release(self, *, reverse: bool = False) -> None:
        """Stop holding, and send what was held, one at a time."""
        held, self.held, self.hold = self.held, [], lambda _: False
        for delivery in reversed(held) if reverse else held:
            await self.send(delivery)

    async def settled(self) -> None:
        """Wait until nothing is on its way."""
        while self._sending:
            await asyncio.wait(self._sending)

    async def abandon(self) -> None:
        for task in self._sending:
            task.cancel()
        await self.settled()
