"""A job that has been acquired, and the calls about it that the listener and the worker share."""

import enum

from ..installation import Json
from . import web


class Result(enum.IntEnum):
    """Each is named as the console names it, and has the worker's exit code for it as its value."""

    Succeeded = 100
    Failed = 102
    Canceled = 103
    Skipped = 104
    Abandoned = 105


class Job:
    def __init__(self, message: Json) -> None:
        (self.connection,) = message["resources"]["endpoints"]
        self.message = message
        self.id: str = message["jobId"]
        self.plan_id: str = message["plan"]["planId"]
        self.name: str = message["jobDisplayName"]
        token = self.connection["authorization"]["parameters"]["AccessToken"]
        self.authorization = f"Bearer {token}"

    def variable(self, name: str) -> str:
        return str(self.message["variables"][name]["value"])

    def renew(self) -> None:
        self._call("renewjob", {}, final=(404,))

    def complete(self, result: Result, steps: list[Json], errors: list[str]) -> None:
        body = {
            "conclusion": result.name.lower(),
            "stepResults": steps,
            "annotations": annotations(errors),
        }
        self._call("completejob", body, final=(401, 404))

    def _call(self, name: str, body: Json, final: tuple[int, ...]) -> None:
        url, body = self.connection["url"] + name, {"planId": self.plan_id, "jobId": self.id} | body
        web.retrying(lambda: web.call("POST", url, self.authorization, body), final)


def annotations(errors: list[str]) -> list[Json]:
    return [{"level": "failure", "message": error} for error in errors]
