"""SQLite has no keys of its own in `[store]`: its file is in `state_dir`."""

from hostler.config.fields import Table


class SqliteSettings(Table):
    pass


SETTINGS = SqliteSettings
