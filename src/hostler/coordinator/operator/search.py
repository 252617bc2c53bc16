"""From the name that an operator typed to a pool or a machine."""

from collections.abc import Iterable
from difflib import get_close_matches
from functools import partial
from heapq import nlargest
from itertools import takewhile
from operator import eq

from hostler.coordinator.runtime.context import Context
from hostler.coordinator.runtime.pacing import collect
from hostler.core.model.errors import Unknown
from hostler.core.model.machines import Machine
from hostler.core.model.pools import Pool

# The store has no index by instance, so only the latest of the ended machines are searched.
_PAGE, _PAGES = 200, 5
_MAX_NAME_CHARS = 200
_SHORTLIST = 100


def pool(ctx: Context, name: str) -> Pool:
    folded = (each for each in ctx.pools.values() if each.name.lower() == name.lower())
    if found := ctx.pools.get(name) or next(folded, None):
        return found
    hint = _did_you_mean(name, ctx.pools) or "`hostler status` lists them."
    raise Unknown(f"No pool has that name. {hint}")


async def machine(ctx: Context, name: str) -> Machine:
    """By its id, its instance's id, or the name of any runner that it has had."""
    if found := len(name) <= _MAX_NAME_CHARS and await _search(ctx, name.lower()):
        return found
    typed = name[:_MAX_NAME_CHARS].lower()
    scored = await collect(partial(_scored, typed), list(ctx.records.machines))
    hint = _did_you_mean(name, (each for _, each in nlargest(_SHORTLIST, scored))) or (
        f"`hostler machines --all` lists them. An instance id finds only a live machine, or one "
        f"of the last {_PAGE * _PAGES} to end."
    )
    raise Unknown(f"No machine has that id, instance id or runner name. {hint}")


async def by_id(ctx: Context, machine_id: str) -> Machine | None:
    return ctx.records.machines.get(machine_id) or await ctx.store.get(Machine, machine_id)


async def _search(ctx: Context, name: str) -> Machine | None:
    def among(machines: Iterable[Machine]) -> Machine | None:
        return next((machine for machine in machines if name in _names(machine)), None)

    if found := among(ctx.records.machines) or await by_id(ctx, ctx.machine_id_in(name) or name):
        return found
    cursor = ""
    for _ in range(_PAGES):
        page, cursor = await ctx.store.history(Machine, _PAGE, cursor)
        if (found := among(page)) or not cursor:
            break
    return found


def _names(machine: Machine) -> list[str]:
    instance, runner = machine.instance, machine.runner
    names = machine.id, instance and instance.id, runner and runner.name
    return [name.lower() for name in names if name]


def _scored(typed: str, machines: Iterable[Machine]) -> list[tuple[int, str]]:
    """Their names, each with how much of its two ends was typed: `difflib` is too slow for all."""
    names = (name for machine in machines for name in _names(machine))
    return [(_shared(typed, name) + _shared(typed[::-1], name[::-1]), name) for name in names]


def _shared(one: str, other: str) -> int:
    """How many characters they begin with in common."""
    return sum(takewhile(bool, map(eq, one, other)))


def _did_you_mean(name: str, known: Iterable[str]) -> str:
    # Names of one installation share a long start, so only a near miss is worth offering.
    close = get_close_matches(name[:_MAX_NAME_CHARS].lower(), list(known), n=1, cutoff=0.75)
    return f"Did you mean {close[0]}?" if close else ""
