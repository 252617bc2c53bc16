"""The REST endpoints. Each takes a request from a known caller, and replies or refuses."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Annotated

import msgspec

from . import documents
from .actions import Actions
from .auth import App, Auth, Installation, Registrar
from .broker import Broker
from .downloads import Downloads
from .gateway import Endpoint, Reply, Request
from .model import ENTERPRISES, Refusal, Repository, Run, Runner, found

MAX_FILTERED_RUNS = 1000

_REPOSITORY = "/repos/{owner}/{repo}"
_ORGANISATION = "/orgs/{owner}"
_ENTERPRISE = "/enterprises/{enterprise}"
_ID = r"{id:\d+}"
_FORBIDDEN = "Resource not accessible by integration"


class _JitRequest(msgspec.Struct):
    name: str
    runner_group_id: int
    labels: Annotated[list[str], msgspec.Meta(min_length=1, max_length=100)]
    work_folder: str = "_work"


class Rest:
    def __init__(self, actions: Actions, auth: Auth, broker: Broker, downloads: Downloads) -> None:
        self.jit = True  # False is a GHES from before 3.10
        self.deprecations: dict[str, float] = {}  # by runner version: when it stops getting jobs
        self._actions = actions
        self._auth = auth
        self._broker = broker
        self._downloads = downloads

    def endpoints(self) -> Iterator[tuple[str, str, Endpoint]]:
        yield "GET", "/app/installations", self._list_installations
        yield "POST", f"/app/installations/{_ID}/access_tokens", self._create_access_token
        yield "GET", "/installation/repositories", self._list_installed_repositories
        for account in (_ORGANISATION, "/users/{user}"):
            yield "GET", f"{account}/installation", self._get_installation
            yield "GET", f"{account}/repos", self._list_repositories
        yield "GET", _ORGANISATION, self._get_organisation
        yield "GET", _REPOSITORY, self._get_repository
        yield "GET", f"{_REPOSITORY}/installation", self._get_installation
        yield "GET", f"{_REPOSITORY}/actions/runs", self._list_runs
        yield "GET", f"{_REPOSITORY}/actions/runs/{_ID}", self._get_run
        yield "GET", f"{_REPOSITORY}/actions/runs/{_ID}/jobs", self._list_jobs
        yield "GET", f"{_REPOSITORY}/actions/jobs/{_ID}", self._get_job
        yield "POST", f"{_REPOSITORY}/actions/jobs/{_ID}/rerun", self._rerun_job
        yield "GET", f"{_ORGANISATION}/actions/runner-groups/{_ID}/repositories", self._admitted
        for scope in (_ORGANISATION, _ENTERPRISE):
            yield "GET", f"{scope}/actions/runner-groups", self._list_groups
        for scope in (_REPOSITORY, _ORGANISATION, _ENTERPRISE):
            runners = f"{scope}/actions/runners"
            yield "GET", runners, self._list_runners
            yield "GET", f"{runners}/{_ID}", self._get_runner
            yield "DELETE", f"{runners}/{_ID}", self._delete_runner
            yield "GET", f"{runners}/downloads", self._list_downloads
            yield "GET", f"{runners}/deprecations/{{version}}", self._get_deprecation
            yield "POST", f"{runners}/generate-jitconfig", self._generate_jit_config
            yield "POST", f"{runners}/registration-token", self._create_runner_token
            yield "POST", f"{runners}/remove-token", self._create_runner_token
        yield "*", "/{unknown:.*}", lambda _: found(None)

    # Apps

    def _installations(self, request: Request) -> list[Installation]:
        if not isinstance(request.caller, App):
            raise Refusal(401, "A JSON web token could not be decoded")
        return [each for each in self._auth.installations() if each.app is request.caller]

    def _list_installations(self, request: Request) -> Reply:
        render = partial(documents.installation, _site(request))
        return request.page(self._installations(request), render)

    def _get_installation(self, request: Request) -> Reply:
        by_login = {each.account.login.lower(): each for each in self._installations(request)}
        login = request.parts.get("user") or self._named_scope(request).partition("/")[0]
        return Reply(documents.installation(_site(request), found(by_login.get(login.lower()))))

    def _create_access_token(self, request: Request) -> Reply:
        by_id = {each.id: each for each in self._installations(request)}
        return self._token(found(by_id.get(int(request.parts["id"]))))

    def _token(self, holder: Installation | Registrar) -> Reply:
        token, expires_at = self._auth.issue(holder)
        return Reply({"token": token, "expires_at": documents.timestamp(expires_at)}, 201)

    # Repositories

    def _visible(self, request: Request) -> list[Repository]:
        return [
            each
            for each in self._actions.repositories.values()
            if _may_manage(request, each.owner.login) or each.public
        ]

    def _repository(self, request: Request) -> Repository:
        repository = self._actions.repositories[self._named_scope(request)]
        visible = _may_manage(request, repository.owner.login) or repository.public
        return found(repository if visible else None)

    def _get_organisation(self, request: Request) -> Reply:
        account = self._actions.accounts[self._named_scope(request)]
        return Reply(documents.organisation(_site(request), account))

    def _get_repository(self, request: Request) -> Reply:
        return Reply(documents.repository(_site(request), self._repository(request)))

    def _list_repositories(self, request: Request) -> Reply:
        user = request.parts.get("user", "").lower()
        owner = found(self._actions.accounts.get(user or self._named_scope(request)))
        # Under /users, GitHub lists public repositories only, whoever asks.
        listed = [r for r in self._visible(request) if r.owner is owner and (r.public or not user)]
        return request.page(listed, partial(documents.repository, _site(request)))

    def _list_installed_repositories(self, request: Request) -> Reply:
        if not isinstance(request.caller, Installation):
            raise Refusal(403, "You must authenticate with an installation access token")
        listed = [each for each in self._visible(request) if each.owner is request.caller.account]
        return request.page(listed, partial(documents.repository, _site(request)), "repositories")

    # Runs and jobs

    def _list_runs(self, request: Request) -> Reply:
        repository = self._repository(request)
        runs = [
            run for run in reversed(self._actions.runs.values()) if run.repository is repository
        ]
        if status := request.url.query.get("status"):
            runs = [run for run in runs if status in (run.status, run.conclusion)]
        if created := request.url.query.get("created"):
            first, last = _period(created)
            runs = [run for run in runs if first <= int(run.created_at) <= last]
        shown = runs[:MAX_FILTERED_RUNS] if status or created else runs
        reply = request.page(shown, partial(documents.run, _site(request)), "workflow_runs")
        reply.body["total_count"] = len(runs)  # it counts those that no page reaches
        return reply

    def _run(self, request: Request, run_id: int) -> Run:
        repository, run = self._repository(request), found(self._actions.runs.get(run_id))
        return found(run if run.repository is repository else None)

    def _get_run(self, request: Request) -> Reply:
        return Reply(documents.run(_site(request), self._run(request, int(request.parts["id"]))))

    def _list_jobs(self, request: Request) -> Reply:
        run = self._run(request, int(request.parts["id"]))
        earlier = run.earlier if request.url.query.get("filter") == "all" else []
        return request.page([*earlier, *run.jobs], partial(documents.job, _site(request)), "jobs")

    def _get_job(self, request: Request) -> Reply:
        job = found(self._actions.jobs.get(int(request.parts["id"])))
        self._run(request, job.run_id)
        return Reply(documents.job(_site(request), job))

    def _rerun_job(self, request: Request) -> Reply:
        job = found(self._actions.jobs.get(int(request.parts["id"])))
        self._run(request, job.run_id)
        if isinstance(request.caller, Installation) and not request.caller.app.writes_actions:
            raise Refusal(403, _FORBIDDEN)
        self._actions.rerun_job(job)
        return Reply({}, 201)

    # Runners

    def _named_scope(self, request: Request) -> str:
        parts = request.parts
        if "enterprise" in parts:
            scope = ENTERPRISES + parts["enterprise"]
        else:
            scope = "/".join(parts[name] for name in ("owner", "repo") if name in parts)
        found(self._actions.groups.get(scope.lower()))
        return scope.lower()

    def managed_scope(self, request: Request) -> str:
        """The scope in the path, if the caller may manage its runners."""
        scope = self._named_scope(request)
        if "repo" in request.parts:
            self._repository(request)
            if isinstance(request.caller, Installation) and not request.caller.app.administers:
                raise Refusal(403, _FORBIDDEN)
        # An enterprise has no owner, so no installation may manage it.
        if not _may_manage(request, request.parts.get("owner", "")):
            raise Refusal(403, _FORBIDDEN)
        return scope

    def _list_groups(self, request: Request) -> Reply:
        render = partial(documents.group, str(request.url.with_query(None)))
        return request.page(
            self._actions.groups[self.managed_scope(request)], render, "runner_groups"
        )

    def _admitted(self, request: Request) -> Reply:
        groups = {group.id: group for group in self._actions.groups[self.managed_scope(request)]}
        names = found(groups.get(int(request.parts["id"]))).repositories or ()
        listed = [each for name, each in self._actions.repositories.items() if name in names]
        return request.page(listed, partial(documents.repository, _site(request)), "repositories")

    def _list_runners(self, request: Request) -> Reply:
        scope, name = self.managed_scope(request), request.url.query.get("name")
        runners = [r for r in self._actions.runners if r.scope == scope and name in (None, r.name)]
        return request.page(runners, documents.runner, "runners")

    def _runner(self, request: Request) -> Runner:
        scope = self.managed_scope(request)
        runner = found(self._actions.registrations.get(int(request.parts["id"])))
        return found(runner if runner.scope == scope else None)

    def _get_runner(self, request: Request) -> Reply:
        return Reply(documents.runner(self._runner(request)))

    def _delete_runner(self, request: Request) -> Reply:
        self._actions.remove_runner(self._runner(request))
        return Reply(status=204)

    def _list_downloads(self, request: Request) -> Reply:
        self.managed_scope(request)
        return Reply(self._downloads.listing(_site(request)))

    def _get_deprecation(self, request: Request) -> Reply:
        self.managed_scope(request)
        version = request.parts["version"]
        end = documents.timestamp(found(self.deprecations.get(version)))
        return Reply({"runner_version": version, "runtime_deprecates_at": end})

    def _create_runner_token(self, request: Request) -> Reply:
        return self._token(Registrar(self.managed_scope(request)))

    def _generate_jit_config(self, request: Request) -> Reply:
        scope = found(self.managed_scope(request) if self.jit else None)
        try:
            wish = msgspec.convert(request.body, _JitRequest)
        except msgspec.ValidationError as error:
            raise Refusal(422, f"Invalid request.\n\n{error}") from None
        runner = self._actions.register(
            scope, wish.name, wish.labels, group_id=wish.runner_group_id
        )
        # GitHub's REST API makes configs that forbid the runner to update itself.
        config = self._broker.jit_config(
            runner, _site(request), wish.work_folder, disable_update=True
        )
        return Reply({"runner": documents.runner(runner), "encoded_jit_config": config}, 201)


def _may_manage(request: Request, login: str) -> bool:
    if isinstance(request.caller, App):
        raise Refusal(401, "Bad credentials")  # a JWT opens the App's own endpoints only
    if isinstance(request.caller, Installation):
        return request.caller.account.login.lower() == login.lower()
    return True


def _period(text: str) -> tuple[float, float]:
    """Of GitHub's search syntax, only a range between two times, which includes both."""
    try:
        first, last = (datetime.fromisoformat(end).timestamp() for end in text.split(".."))
    except ValueError:
        raise Refusal(422, "Validation Failed") from None
    return first, last


def _site(request: Request) -> str:
    return str(request.url.origin())
