"""From the TRACE arguments of `replay` to one trace."""

import io
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from hostler.cli.operate.client import Client
from hostler.cli.replay.terminal import progress_bar, write
from hostler.cli.tables import plain
from hostler.config import addresses, load_github
from hostler.config.errors import ConfigError
from hostler.core.model.errors import Refused
from hostler.core.model.schedules import DAY_S
from hostler.core.model.scope import Scope
from hostler.replay import fetching, sheet
from hostler.replay.cells import DateOrder
from hostler.replay.trace import Trace, merged

HISTORY, GITHUB = "history", "github:"
DEFAULT_LENGTH_S = 14 * DAY_S


def gather(
    sources: Sequence[str],
    config: Path | None,
    length_s: float | None,
    dates: DateOrder | None,
    save: Path | None,
) -> Trace:
    """Files come first, so that a fetch can skip the runs that they already hold."""
    repositories = [source for source in sources if source.startswith(GITHUB)]
    files = [source for source in sources if source not in (HISTORY, *repositories)]
    if absent := [name for name in files if name != "-" and not os.access(name, os.F_OK)]:
        raise click.UsageError(
            f"There is no file {plain(absent[0])}. A TRACE is a CSV file, {HISTORY}, or "
            f"{GITHUB}OWNER/NAME."
        )
    if length_s and len(files) == len(sources):
        raise click.UsageError("--since is for history and github: alone. A CSV is read whole.")
    since = time.time() - (length_s or DEFAULT_LENGTH_S)
    traces = [
        sheet.read(sys.stdin.buffer, "stdin", dates)
        if name == "-"
        else sheet.load(Path(name), dates)
        for name in dict.fromkeys(files)
    ]
    if HISTORY in sources:
        with progress_bar("Reading the history", "jobs") as bar:
            rows = Client(config or Path("hostler.toml")).listing("jobs", ended=True)
            traces.append(fetching.from_history(bar.counting(rows), since))
    if repositories:
        known_runs = {job.run_id for trace in traces for job in trace.jobs}
        traces += _from_github(repositories, config, since, known_runs)
    trace = merged(traces)
    for note in trace.notes:
        click.echo(f"Note: {plain(note)}", err=True)
    if not trace.jobs:
        mend = "" if len(files) == len(sources) else " Try a longer --since."
        empty = f"No job that ran was found in {' or '.join(sources)}.{mend}"
        raise Refused(plain(trace.stopped or empty))
    _keep(trace, save, repositories)
    return trace


def _from_github(
    sources: Sequence[str], config: Path | None, since: float, known_runs: set[int]
) -> Iterator[Trace]:
    access = load_github(config, os.environ)
    url = access.settings.url
    for repository in dict.fromkeys(_repository(source, url) for source in sources):
        click.echo(f"Reading {url}/{repository.path}", err=True)
        with progress_bar("Fetching", "runs") as bar:
            trace = fetching.from_github(access, repository, since, known_runs, bar.set)
        yield trace
        if trace.stopped:
            return


def _repository(source: str, github_url: str) -> Scope:
    try:
        scope = addresses.scope(source.removeprefix(GITHUB).strip().lower(), github_url)
    except ConfigError:
        scope = None
    if scope is None or scope.kind != "repository":
        raise click.UsageError(
            f"{plain(source)} must name a repository on {github_url}, as github:acme/api does."
        )
    return scope


def _keep(trace: Trace, save: Path | None, repositories: Sequence[str]) -> None:
    """A fetch that stopped is saved even unasked, because it has spent quota."""
    if trace.stopped and not save:
        save = Path(tempfile.mkdtemp(prefix="hostler-")) / "trace.csv"
    if not save:
        return
    sheet.write(trace.jobs, text := io.StringIO())
    write(save, text.getvalue())
    if trace.stopped:
        again = shlex.join([str(save), *repositories, "--save", str(save)])
        click.echo(
            f"The fetch stopped early. {plain(trace.stopped)}\n"
            f"The {len(trace.jobs):,} jobs so far are saved. To fetch only the rest, use the same "
            f"options with:\n  hostler replay {plain(again)}",
            err=True,
        )
