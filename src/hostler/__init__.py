"""Hostler gives each GitHub Actions job a machine of your own. Its Python modules are internal."""

from hostler._version import __version__

__all__ = ["__version__"]
