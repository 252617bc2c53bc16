"""Opening the SQLite store for `serve`."""

from contextlib import AbstractAsyncContextManager

from hostler.core.model.settings import Config
from hostler.core.ports import Clock, Store
from hostler.stores.sqlite import schema, store


def open_store(config: Config, clock: Clock) -> AbstractAsyncContextManager[Store]:
    return store.open_store(config.state_dir / schema.FILE)
