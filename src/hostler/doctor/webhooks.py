"""Whether a webhook brings each scope's jobs here, and how its deliveries have fared."""

from collections.abc import Iterator

from msgspec.structs import replace

from hostler.core.checks import Check, Verdict, failure, ok, skipped, warning
from hostler.core.model.errors import Refused
from hostler.core.model.scope import Scope
from hostler.core.model.settings import Config
from hostler.doctor.access import Access
from hostler.github.client.payloads import printable
from hostler.github.client.routes import THE_APP
from hostler.github.inspection import Attempt
from hostler.github.jobs.deliveries import Hook

_EVENT = "workflow_job"
_BEHIND_PROXY = "a proxy got no answer from Hostler. Start `hostler serve`, and check the proxy."
_MEANINGS = {
    400: "the body was not understood. Have any proxy pass it on unchanged.",
    401: "the signature was refused. Give the webhook the secret in `github.webhook_secret`.",
    403: "something in front of Hostler refused it. Let GitHub through that firewall or proxy.",
    404: "it did not reach the path /webhook. Check `server.url`, and the paths of any proxy.",
    408: "its body came too slowly. Check the network between GitHub and Hostler.",
    413: "it was too large. Have any proxy take bodies of 25 MiB.",
    502: _BEHIND_PROXY,
    503: "it was not stored, or a proxy has no backend. Read the log of `hostler serve`.",
    504: _BEHIND_PROXY,
}


def webhook_checks(config: Config, access: Access) -> Iterator[Check]:
    async def polled() -> Verdict:
        return skipped(
            "There is no `github.webhook_secret`, so polling finds the jobs, "
            f"every {config.timing.poll_s:g} s."
        )

    if not config.github.webhook_secret:
        yield Check("webhook", "", polled)
        return
    for scope, entered in access.entered.items():
        webhook = _Webhook(access, scope, f"{config.server.url}/webhook")
        yield (found := Check("webhook", scope.path, webhook.find, [entered]))
        yield Check("deliveries", scope.path, webhook.deliveries, [found])


class _Webhook:
    _hook: Hook

    def __init__(self, access: Access, scope: Scope, url: str) -> None:
        self._access = access
        self._github = access.github
        self._scope = scope
        self._url = url

    async def find(self) -> Verdict:
        if self._scope.kind == "enterprise":
            return skipped(f"GitHub shows no enterprise's webhooks. One must go to {self._url}.")
        hooks, refusal = await self._pointing_here()
        if best := max(hooks, key=lambda hook: (_sends_jobs(hook), hook.active), default=None):
            self._hook = best
            if not _sends_jobs(best):
                return failure(f'{_name(best)} does not send {_EVENT}. Tick "Workflow jobs" there.')
            if not best.active:
                return failure(f'{_name(best)} is switched off. Tick "Active" in its settings.')
            return ok(f"{_name(best)} sends {_EVENT} to {self._url}.")
        if refusal and not self._github.as_app:
            return skipped(f"The webhooks cannot be seen. {refusal}")
        # An App is expected to have its own webhook, and seldom may read any other.
        return failure(
            f"No webhook that can be seen points at {self._url}, so jobs wait for a poll. Add one "
            f"to {'the App' if self._github.as_app else self._scope} with that URL, the event "
            '"Workflow jobs" and the secret in `github.webhook_secret`; or correct `server.url`.'
        )

    async def _pointing_here(self) -> tuple[list[Hook], Refused | None]:
        """The hooks that would hear of the scope's jobs, and any refusal to list its own."""
        hooks: list[Hook] = []
        refusal = None
        if installation := self._access.installations.get(self._scope):
            own = await self._github.hooks(self._url, THE_APP)
            hooks += [replace(hook, events=installation.events) for hook in own]
        for owner in dict.fromkeys([self._scope, Scope(self._scope.owner)]):
            if any(hook.active and _sends_jobs(hook) for hook in hooks):
                break
            try:
                hooks += await self._github.hooks(self._url, owner)
            except Refused as error:
                if owner == self._scope:  # a repository's owner need not be an organisation
                    refusal = error
        return hooks, refusal

    async def deliveries(self) -> Verdict:
        log = await self._github.attempts(self._hook)
        if not (attempts := [each for each in log if each.event in (_EVENT, "ping")]):
            return skipped(f"{_name(self._hook)} has sent nothing lately. Run a job, then this.")
        if not (failed := [each for each in attempts if each.status != "OK"]):
            return ok(f"The last {len(attempts)} arrived.")
        if all(each.event == "ping" for each in failed) and attempts[0].status != "OK":
            # GitHub pings a new App's webhook at once, before anything can be listening.
            return warning(f"Only a ping has failed, as is usual at first: {_meaning(failed[0])}")
        count = f"{_name(self._hook)} failed in {len(failed)} of its last {len(attempts)}"
        if attempts[0].status == "OK":
            return warning(f"{count}, but the latest arrived. One got {_meaning(failed[0])}")
        return failure(f"{count}. The latest got {_meaning(failed[0])}")


def _sends_jobs(hook: Hook) -> bool:
    return _EVENT in hook.events or "*" in hook.events


def _name(hook: Hook) -> str:
    return "The App's webhook" if hook.owner == THE_APP else f"The webhook of {hook.owner}"


def _meaning(attempt: Attempt) -> str:
    code = attempt.status_code or 0
    # GitHub gives a code of its own to some attempts that got no answer, so the words decide.
    if not code or str(code) not in attempt.status:
        return (
            f'no answer ("{printable(attempt.status, 200)}"). Check that `hostler serve` is '
            "running, and that GitHub can reach `server.url` and trusts its certificate."
        )
    if 300 <= code < 400:
        return f"{code}: GitHub follows no redirect. Use the final address, in `server.url` too."
    unknown = "Hostler gives no such answer. Check what listens at `server.url`."
    return f"{code}: {_MEANINGS.get(code, unknown)}"
