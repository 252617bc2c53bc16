"""How a REST path finds a repository or an organisation: by name, by a former name, or by id.

A repository's former name redirects to its id, with 301 for a read and 307 for anything else. An
organisation's former name is not found.
"""

import re

from aiohttp import web

from .actions import Actions
from .documents import API
from .model import Refusal, found

_BY_ID = {
    "/repos/{owner}/{repo}": r"/repositories/{number:\d+}",
    "/orgs/{owner}": r"/organizations/{number:\d+}",
}
_NUMBERED = re.compile(r"/(repositories|organizations)/(\d+)")


class Addressing:
    def __init__(self, actions: Actions) -> None:
        self.takes_ids = True  # False is a proxy that lets only the documented paths through.
        self._actions = actions

    def routes(self, route: str) -> list[str]:
        twins = (route.replace(a, b) for a, b in _BY_ID.items() if route.startswith(a))
        return [route, *twins]

    def by_name(self, path: str) -> str:
        numbered = _NUMBERED.match(path)
        if not (numbered and (name := self._name(numbered))):
            return path
        return f"/{'repos' if '/' in name else 'orgs'}/{name}{path[numbered.end() :]}"

    def parts(self, request: web.Request) -> dict[str, str]:
        """The path's variables, with names in place of an id. Or refuse, or redirect."""
        parts, path = dict(request.match_info), request.path.removeprefix(API)
        if "number" in parts and (numbered := _NUMBERED.match(path)):
            name = found(self._name(numbered) if self.takes_ids else None)
            return parts | dict(zip(("owner", "repo"), name.split("/"), strict=False))
        name = f"{parts.get('owner')}/{parts.get('repo')}"
        if moved := self._actions.redirects.get(name.lower()):
            rest = path.removeprefix(f"/repos/{name}")
            url = request.url.with_path(f"{API}/repositories/{moved.id}{rest}", keep_query=True)
            status = 301 if request.method in ("GET", "HEAD") else 307
            raise Refusal(status, "Moved Permanently", {"Location": str(url)})
        return parts

    def _name(self, numbered: re.Match[str]) -> str | None:
        actions, number = self._actions, int(numbered[2])
        if numbered[1] == "repositories":
            return next((n for n, each in actions.repositories.items() if each.id == number), None)
        return next((n for n, each in actions.accounts.items() if each.id == number), None)
