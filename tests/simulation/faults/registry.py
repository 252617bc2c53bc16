"""Each fault lasts while its context is open, and leaves nothing broken."""

from contextlib import asynccontextmanager

FAULTS = {}


def fault(function):
    FAULTS[function.__name__.replace("_", " ")] = asynccontextmanager(function)
    return function
