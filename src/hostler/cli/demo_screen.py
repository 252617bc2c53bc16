"""What the demo shows: a live table, then a summary."""

import asyncio
import shlex
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Coroutine
from pathlib import Path

import click
from msgspec import to_builtins
from rich.console import Console, Group
from rich.live import Live

from hostler import logs
from hostler.cli.common import print_json
from hostler.cli.tables import table
from hostler.config import load
from hostler.demo import scenario

_JOBS_SHOWN = 15
_LOG_LINES_SHOWN = 30


def run(count: int, *, keep: bool, as_json: bool) -> bool:
    """Return whether every job ran and nothing was left."""
    with tempfile.TemporaryDirectory(prefix="hostler-demo-") as name:
        folder = Path(name).resolve()
        with (folder / "serve.log").open("w+") as log:
            logs.configure(log)
            demo, interrupted = asyncio.run(_play(folder, count, keep, Console(stderr=as_json)))
            summary = _summary(demo, count)
            left = summary["machines_left"] + summary["registrations_left"]
            succeeded = summary["jobs_run"] == count and not left
            if interrupted:
                click.echo("Interrupted before every job had run.", err=True)
            if left or not (succeeded or interrupted):
                log.seek(0)
                click.echo("".join(log.readlines()[-_LOG_LINES_SHOWN:]), err=True)
    if as_json:
        print_json(summary)
    else:
        click.echo(_SUMMARY.format(**summary))
    return succeeded


async def _play(
    folder: Path, count: int, keep: bool, console: Console
) -> tuple[scenario.Demo, bool]:
    """Return the demo once it has wound down, and whether a signal cut its jobs short."""
    console.print("The real coordinator, agent and guests; stand-ins for GitHub and its runner.\n")
    async with scenario.running(folder) as demo:
        interrupted = await _interrupted(_show(demo, count, console))
        if keep and not interrupted:
            await _interrupted(_stay(demo, console))
    return demo, interrupted


async def _interrupted(work: Coroutine[None, None, None]) -> bool:
    """Run `work`, and return whether a signal ended it. Later ones do not disturb the wind-down."""
    task = asyncio.create_task(work)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    return task.cancelled()


async def _show(demo: scenario.Demo, count: int, console: Console) -> None:
    with Live(console=console, auto_refresh=False) as live:

        def redraw_until_done() -> bool:
            live.update(_screen(demo), refresh=True)
            return sum(job.status == "completed" for job in demo.jobs) == count

        await asyncio.gather(demo.queue(count), scenario.until(redraw_until_done, 25 + count))


async def _stay(demo: scenario.Demo, console: Console) -> None:
    # `hostler` is often in a virtual environment that is not on the PATH.
    words = [sys.executable, "-m", "hostler", "status", "--config", str(demo.config_path)]
    config = load(demo.config_path, environ={})
    token_file = shlex.quote(str(config.state_dir / "admin_token"))
    console.out(
        f"\nThe dashboard is at {config.server.url}/",
        f"To log in, paste the output of: cat {token_file}",
        f"Still running; Ctrl-C stops. Try: {shlex.join(words)}",
        sep="\n",
        highlight=False,
    )
    await asyncio.Event().wait()


def _screen(demo: scenario.Demo) -> Group:
    pools = to_builtins(demo.views.pools())
    # Keep the jobs that are moving in view, when there are more than fit.
    first_open = next((n for n, job in enumerate(demo.jobs) if job.status != "completed"), None)
    start = max(0, len(demo.jobs) - _JOBS_SHOWN)
    start = start if first_open is None else min(start, first_open)
    jobs = [
        {
            "job": job.name,
            "status": job.conclusion or job.status,
            "waited": f"{(job.started_at or job.completed_at or time.time()) - job.queued_at:.1f}s",
            "runner": job.runner_name,
        }
        for job in demo.jobs[start : start + _JOBS_SHOWN]
    ]
    return Group(
        table(pools, "name", "min", "max", "target", "machines", "busy", "queued"),
        "",
        table(jobs, "job", "status", "waited", "runner"),
    )


_SUMMARY = """
Jobs run:           {jobs_run} of {jobs}
Waits:              median {median_wait_s:.2f} s, longest {max_wait_s:.2f} s
Machines used:      {machines_used}
Machine reused:     {reuses} times
Machines left:      {machines_left}
Registrations left: {registrations_left}"""


def _summary(demo: scenario.Demo, count: int) -> dict[str, float]:
    waits = [job.started_at - job.queued_at for job in demo.jobs if job.started_at] or [0]
    return {
        "jobs": count,
        "jobs_run": sum(map(demo.ran, demo.jobs)),
        "median_wait_s": statistics.median(waits),
        "max_wait_s": max(waits),
        "machines_used": len(demo.machines_used),
        "reuses": demo.jobs_on_reused_machines(),
        "machines_left": demo.machines_left(),
        "registrations_left": len(demo.github.runners),
    }
