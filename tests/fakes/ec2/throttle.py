"""EC2's token buckets: one of requests for each action, and for some one of instances too."""

from tests.fakes.ec2.model import AwsError

# Burst, and refill a second.
_REQUESTS = {
    "RunInstances": (5, 2),
    "StartInstances": (5, 2),
    "StopInstances": (50, 5),
    "TerminateInstances": (100, 5),
}
_INSTANCES = {
    "RunInstances": (1000, 2),
    "StartInstances": (1000, 2),
    "StopInstances": (1000, 20),
    "TerminateInstances": (1000, 20),
}
_DESCRIBE = (100, 20)
_DESCRIBE_EVERYTHING = (50, 10)


class Throttle:
    def __init__(self, clock):
        self._clock = clock
        self._buckets = {}

    def admit(self, action, params):
        if action == "DescribeInstances" and not params:
            self._take(action, "unfiltered", _DESCRIBE_EVERYTHING, 1)
        else:
            self._take(action, "requests", _REQUESTS.get(action, _DESCRIBE), 1)
        if action in _INSTANCES:
            count = params.get("MaxCount") or len(params.get("InstanceIds", ()))
            self._take(action, "instances", _INSTANCES[action], count)

    def _take(self, action, kind, limit, count):
        (burst, refill), now = limit, self._clock()
        tokens, then = self._buckets.get((action, kind), (burst, now))
        tokens = min(burst, tokens + (now - then) * refill)
        if tokens < count:
            raise AwsError("RequestLimitExceeded", "Request limit exceeded.")
        self._buckets[action, kind] = tokens - count, now
