"""The figures of `replay`, as tables or as JSON."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

import click
import msgspec

from hostler.cli.common import print_json
from hostler.cli.tables import Table, figures_table, plain, show
from hostler.core.model.schedules import DAY_S
from hostler.core.timer import spoken
from hostler.replay.figures import Figures, Result
from hostler.replay.trace import Trace


def caption(trace: Trace, boot_s: float) -> str:
    first, last = trace.jobs[0].queued_at, trace.jobs[-1].queued_at
    start = datetime.fromtimestamp(first, UTC)
    length_s = last - first
    length = f"{length_s / DAY_S:,.1f} days" if length_s >= DAY_S else spoken(length_s)
    period = f"in {length} from {start:%Y-%m-%d %H:%M} UTC"
    return f"{_jobs(len(trace.jobs))} {period}, simulated with a {boot_s:g} s boot"


def print_document(trace: Trace, boot_s: float, results: Sequence[Result]) -> None:
    """The top level is the first configuration's, however many there are."""
    configurations = msgspec.to_builtins(results)
    about = {
        "boot_s": boot_s,
        "first_queued_at": trace.jobs[0].queued_at,
        "last_queued_at": trace.jobs[-1].queued_at,
        "complete": not trace.stopped,
        "notes": trace.notes,
    }
    print_json(configurations[0] | about | {"configurations": configurations})


def print_tables(trace: Trace, boot_s: float, results: Sequence[Result]) -> None:
    first = results[0]
    click.echo(caption(trace, boot_s))
    if first.config is None:
        click.echo("With no configuration file, each label set is a pool of its own, with no max.")
    elif len({each.config for each in results}) == 1:
        click.echo(f"The pools are those of {plain(first.config)}.")
    if len(results) > 1:
        click.echo()
        _print_table("configuration", results)
    if len(results) == 1 or len(first.pools) > 1:
        click.echo(f"\nBy pool, with {plain(first.name)}:\n" if first.name != first.config else "")
        _print_table("pool", [*first.pools, msgspec.structs.replace(first, name="Total")])
    click.echo("\nHOURS are machine hours: booting, idle and in jobs. IDLE is the idle part.")
    if len(results) == 1:
        click.echo("To compare sizes, add for instance --warm 0,1,2,4 --target-wait 10s,20s.")
    if all(each.cost is None for each in results):
        click.echo("For costs, give --price, or the pools an hourly_price.")
    elif any(each.unpriced_hours for each in results):
        click.echo("Costs leave out the pools that have no hourly_price. --price gives all one.")
    for result in _one_for_each_file(results):
        if said := list(_caveats(result)):
            click.echo("\n".join(["", *said]))
        if result.unmatched:
            _print_unmatched(result)


def caveats(results: Sequence[Result]) -> list[str]:
    """What the figures leave out, a sentence or two to a line."""
    return [line for result in _one_for_each_file(results) for line in _caveats(result)]


def _one_for_each_file(results: Sequence[Result]) -> Iterable[Result]:
    """A sweep changes nothing about which jobs are served."""
    return {each.config: each for each in results}.values()


def _print_table(heading: str, figures: Sequence[Figures]) -> None:
    priced = any(each.cost is not None for each in figures)
    rows = [{heading: each.name} | _cells(each, priced) for each in figures]
    show(figures_table(rows))


def _cells(figures: Figures, priced: bool) -> dict[str, str]:
    def cell(value: float | None, form: str) -> str:
        return "-" if value is None else form.format(value)

    cells = {
        "jobs": f"{figures.jobs:,}",
        "mean wait": cell(figures.mean_wait_s, "{:,.1f}s"),
        "median": cell(figures.median_wait_s, "{:,.1f}s"),
        "p95": cell(figures.p95_wait_s, "{:,.1f}s"),
        "hours": f"{figures.machine_hours:,.2f}",
        "idle": f"{figures.idle_hours:,.2f}",
    }
    return cells | ({"cost": cell(figures.cost, "{:,.2f}")} if priced else {})


def _caveats(result: Result) -> Iterator[str]:
    of_file = f" of {plain(result.config)}" if result.config else ""
    for gap in result.not_modelled:
        where = f"pool{'s' * (len(gap.pools) > 1)} {plain(gap.pools)}{of_file}"
        yield f"Not modelled: `{gap.key}` in {where}. Here, {gap.instead}."
    for pool in result.pools:
        if pool.unserved:
            where = f"pool {plain(pool.name)}{of_file}"
            yield f"Left out: {_jobs(pool.unserved)} for {where}, whose max was 0."
    if result.unmatched:
        yield f"Left out: {_jobs(result.unmatched)} unmatched by any pool{of_file}."


def _print_unmatched(result: Result) -> None:
    click.echo("Their commonest labels:\n")
    rows = [{"jobs": f"{it.jobs:,}", "labels": it.labels} for it in result.unmatched_labels]
    show(Table(rows, ("jobs", "labels"), right=("jobs",)))


def _jobs(count: int) -> str:
    return f"{count:,} job{'s' * (count != 1)}"
