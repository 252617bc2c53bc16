"""The embedded store."""

from hostler.stores.sqlite.store import SqliteStore, open_store

__all__ = ["SqliteStore", "open_store"]
