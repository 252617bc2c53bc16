"""A large organisation on virtual time: the real GitHub adapter, the stand-in's real endpoints and
rate limits, and no socket between them."""

import asyncio
import json
import re
from bisect import bisect_left

from yarl import URL

from hostler.core.model.secret import Secret
from hostler.demo.github import gateway
from hostler.demo.github.addressing import Addressing
from hostler.demo.github.auth import Auth, Person
from hostler.demo.github.broker import Broker
from hostler.demo.github.downloads import Downloads
from hostler.demo.github.limits import Limits, Meter
from hostler.demo.github.model import Refusal
from hostler.demo.github.rest import Rest as Endpoints
from hostler.github.client.auth import TOKEN_MARGIN_S, PersonalToken
from hostler.github.client.budget import Budget
from hostler.github.client.messages import Reply, Request
from hostler.github.client.rest import Rest
from hostler.github.client.transport import ACCEPT
from hostler.github.jobs.reading import RestJobs
from hostler.github.lookups import Lookups
from hostler.github.runners import RestRunners
from tests.support.virtual import clock

LATENCY_S = 0.3
QUOTA = 5000
POINTS = 900
AT_ONCE = 100
APP_TOKEN_USED_S = 3600 - TOKEN_MARGIN_S
_BY_ID = ("/actions/jobs/{id}", "/actions/runs/{id}")  # these are not polling


class _Rotating(PersonalToken):
    """A token that changes as often as an App's."""

    def __init__(self, auth):
        super().__init__(auth)
        self._since = clock()

    async def token(self, scope, deadline):
        return Secret(f"token-{(clock() - self._since) // APP_TOKEN_USED_S}")


class Organisation:
    """Takes the place of a world's `Jobs` port, and offers `runners` on the same budget.

    With `opaque`, ETags still depend on the token, but in a way that no client can work out.
    """

    def __init__(self, world, size, *, webhooks=False, rotating=False, opaque=False, quota=QUOTA):
        self._salt, self._quota = "opaque" if opaque else "", quota
        self.names = [f"acme/r{number}" for number in range(size)]
        for name in self.names:
            world.github.add_repository(name)
        self.sent = []  # when each request for a listing left
        self.charged = []  # those that counted against the hourly quota
        self.polled = set()
        self.refused = 0  # by a rate limit
        self._meter = Meter(Limits(quota, points_per_minute=POINTS, concurrent=AT_ONCE), clock)
        auth, downloads = Auth(world.github), Downloads()
        downloads.offer(b"a runner", None)
        endpoints = Endpoints(world.github, auth, Broker(world.github, auth), downloads)
        self._addressing = Addressing(world.github)
        self._endpoints = {
            (method, path.replace(r":\d+", "")): endpoint
            for method, path, endpoint in endpoints.endpoints()
        }
        settings = world.config.github
        credentials = (_Rotating if rotating else PersonalToken)(settings.auth)
        rest = Rest(self, credentials, Budget(self, clock), clock)
        self.runners = RestRunners(rest, Lookups(rest, clock), settings.url)
        world.connect_jobs = lambda: RestJobs(rest, settings, clock)
        if not webhooks:
            world.delays = lambda action, job: []

    @property
    def hourly_share(self):
        return _most_within(self.charged, 3600) / self._quota

    @property
    def minute_share(self):
        return _most_within(self.sent, 60) / POINTS

    github_time = staticmethod(clock)

    def request(self, method, route, variables, body=None):
        return Request(method, route, URL("https://github.test" + route.format(**variables)), body)

    async def send(self, request, token):
        sent_at, route = clock(), request.route
        path = self._addressing.by_name(request.url.path)
        parts = re.fullmatch(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", route), path)
        try:
            with self._meter.admit(Person(), request.method, route):
                await asyncio.sleep(LATENCY_S)
                answer = self._answer(request, parts.groupdict())
        except Refusal as refusal:
            self.refused += 1
            answer = gateway.Reply.refusing(refusal)
        body = json.dumps(answer.body)
        headers = {"Accept": ACCEPT, "Authorization": f"Bearer {token.reveal() if token else ''}"}
        etag = gateway.etag_of(headers, body, self._salt)
        if unchanged := gateway.matches(request.etag, etag):
            self._meter.refund(Person(), route)
        if route.endswith("/actions/runs"):
            self.polled.add(parts["repo"])
        if not route.endswith(_BY_ID) and "/runners" not in route:
            self.sent.append(sent_at)
            self.charged += [] if unchanged else [sent_at]
        link = re.search(r'<([^>]+)>; rel="next"', answer.headers.get("Link", ""))
        return Reply(
            request=request,
            token=token,
            sent_at=sent_at,
            status=304 if unchanged else answer.status,
            headers={"etag": etag, **answer.headers, **self._meter.headers(Person(), route)},
            body=body.encode(),
            next_page=link and URL(link[1]),
        )

    def _answer(self, request, parts):
        call = gateway.Request(Person(), request.url, parts, request.body)
        try:
            return self._endpoints[request.method, request.route](call)
        except Refusal as refusal:
            return gateway.Reply.refusing(refusal)


def _most_within(times, period_s):
    times = sorted(times)
    return max(bisect_left(times, at + period_s) - index for index, at in enumerate(times))
