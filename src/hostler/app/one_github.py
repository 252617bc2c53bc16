"""A store belongs to one GitHub, because the same ids mean other things on any other."""

from msgspec.structs import replace

from hostler.core.model.errors import Refused
from hostler.core.model.names import Home
from hostler.core.model.settings import GitHubSettings
from hostler.core.ports import Store


async def check(store: Store, github: GitHubSettings) -> Home:
    """Refuse another GitHub's store. Return the record of its own, which a new one lacks."""
    server = await store.get(Home, "github") or Home(name="github")
    if server.place not in ("", github.url, github.moved_from):
        raise Refused(
            f"The store belongs to {server.place}, and github.url is {github.url}, where its "
            "runners' and jobs' ids would be somebody else's. If that is the same server at a new "
            f'address, set moved_from = "{server.place}" under [github]. If it is another, put '
            "github.url back, pause the pools until their machines have gone, and then start on "
            "the new server with a new store: another state_dir, and store.table if there is one."
        )
    return server


async def bind(store: Store, github: GitHubSettings) -> None:
    """As `check`, for the lease's holder, which also records the address."""
    server = await check(store, github)
    if server.place != github.url:
        await store.put([replace(server, place=github.url, version=server.version + 1)])
