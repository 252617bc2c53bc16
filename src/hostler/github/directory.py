"""The `Directory` port, over the REST API."""

from dataclasses import replace

from msgspec import Struct

from hostler.core.model.errors import Refused
from hostler.core.model.names import Identity
from hostler.core.model.scope import Scope
from hostler.github.client.budget import Priority
from hostler.github.client.payloads import Id, Login, RepositoryPayload
from hostler.github.client.rest import NotFound, Operation, Rest
from hostler.github.client.routes import READ_METADATA


class _Organisation(Struct, frozen=True):
    id: Id
    login: Login


class RestDirectory:
    def __init__(self, rest: Rest) -> None:
        self.names = rest.names
        self._rest = rest

    async def identify(self, scope: Scope) -> Identity | None:
        try:
            return await self._read(self._operation(scope))
        except Refused:
            # After a transfer, another of an App's installations has the repository.
            if not (scope.id and self._rest.credentials.forget(self.names.locate(scope))):
                raise
        return await self._read(self._operation(scope))

    async def holder_of(self, name: str) -> Identity | None:
        return await self._read(replace(self._operation(Scope(name)), scope=Scope(name)))

    def _operation(self, scope: Scope) -> Operation:
        return self._rest.operation(scope, Priority.CLEAN_UP, READ_METADATA)

    async def _read(self, operation: Operation) -> Identity | None:
        scope = operation.scope
        try:
            if scope.kind == "repository":
                found = (await self._rest.get(operation, "", RepositoryPayload)).value.repository()
                identity = Identity(found.id, found.name, found.owner_id)
            else:
                owner = (await self._rest.get(operation, "", _Organisation)).value
                identity = Identity(owner.id, owner.login)
        except NotFound:
            if scope.id:
                raise
            return None
        if scope.id not in (0, identity.id):
            raise Refused(f"Another {scope.kind} has the name {scope} now.")
        return identity if identity.id else None
