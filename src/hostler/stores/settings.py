"""`[store]`: the keys of every store, to which the one that `kind` names adds its own."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, create_model

from hostler import registry
from hostler.config.errors import ConfigError, raise_all
from hostler.config.fields import Period, Source, Table, choice, key
from hostler.config.tables import model_of
from hostler.core.model.settings import StoreSettings


class StoreTable(Table):
    """The table is flat, so it takes the keys of all the stores until `kind` has been read."""

    kind: str
    retention_s: Period = key(
        StoreSettings().retention_s, "How long ended machines and jobs are kept."
    )

    @classmethod
    def composed(cls) -> type[Table]:
        kinds = " or ".join(f'`"{name}"`' for name in registry.STORES)
        about = f"{kinds}. A change moves no records, so hosts must join again."
        kind = key(next(iter(registry.STORES)), about)
        fields: dict[str, Any] = {"kind": (Annotated[str, choice(*registry.STORES)], kind)}
        for store in registry.STORES:
            for name, info in _own(store).model_fields.items():
                optional = Field(None if info.is_required() else info.default)
                fields[name] = (Annotated[info.annotation, info], optional)
        return create_model(cls.__name__, __base__=cls, **fields)

    def errors(self) -> Iterator[ConfigError]:
        own = _own(self.kind)
        for name in sorted(self._given() - own.model_fields.keys()):
            store = next(each for each in registry.STORES if name in _own(each).model_fields)
            yield ConfigError(f'is only for {store}; add kind = "{store}", or remove it', key=name)
        for name in own.required():
            if name not in self._given():
                yield ConfigError(f"is missing; the {self.kind} store needs it", key=name)

    def resolved(self, source: Source) -> StoreSettings:
        own = _own(self.kind)(**{name: getattr(self, name) for name in self._given()})
        raise_all(own.errors())
        return StoreSettings(kind=self.kind, retention_s=self.retention_s, own=own)

    def _given(self) -> set[str]:
        return self.model_fields_set - StoreTable.model_fields.keys()


def _own(store: str) -> type[Table]:
    model: type[Table] = model_of(registry.STORES, store)
    return model


SETTINGS = StoreTable
