"""bin/Runner.Worker: runs one job, and reports it (src/Runner.Worker/JobRunner.cs, StepsRunner.cs).

Its standard input brings the job and perhaps a request to stop. It needs its listener for nothing
else, and so carries on if that dies.

| Cause                          | The present step     | `always()` steps | Result    |
|--------------------------------|----------------------|------------------|-----------|
| GitHub cancels                 | ends unless always() | run              | cancelled |
| The listener stops, or SIGTERM | ends                 | are skipped      | failed    |
| SIGINT                         | carries on           | run              | as it was |
"""

import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple

from . import settings
from .client import web
from .client.results import Results
from .client.run_service import Job, Result, annotations
from .dispatch import SHUT_DOWN
from .installation import ROOT, Json, platform, version
from .processes import kill_orphans, run_script
from .runtime import dotnet
from .terminal import count, open_trace, say_untraced, trace, trace_error

CRASHED = 1

_TOOL_CACHE_VARIABLES = ("RUNNER_TOOL_CACHE", "RUNNER_TOOLSDIRECTORY", "AGENT_TOOLSDIRECTORY")
_SHUTDOWN_NOTICE = (
    "The runner has received a shutdown signal. This can happen when the runner service is "
    "stopped, or a manually started runner is canceled."
)


class Step(NamedTuple):
    id: str
    always: bool
    script: str = ""
    hook: str = ""  # The path of a script of the machine's own, in place of `script`.


def main(_: list[str]) -> int:
    signal.signal(signal.SIGINT, lambda *_: None)  # Unlike SIG_IGN, steps do not inherit this.
    with dotnet():
        open_trace("Worker")
        trace("Worker", f"Version: {version()}")
        count("WorkerProcessStarted")
        job = Job(json.loads(sys.stdin.buffer.readline()))
        count("WorkerJobMessageReceived_0")
        try:
            return Worker(job).run()
        except (web.Failed, OSError) as error:
            say_untraced(f"{type(error).__name__}: {error}")
            trace_error("Worker", error)
            return CRASHED


class Worker:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._own = settings.load()
        self._work = ROOT / self._own["workfolder"]
        self._temp = self._work / "_temp"
        self._results = Results(job)
        self._reports: list[Json] = []
        self._errors: list[str] = []  # Those of the present step.
        self._failed = self._cancelled = self._shutting_down = False
        signal.signal(signal.SIGTERM, self._shut_down)
        threading.Thread(target=self._await_request, daemon=True).start()

    def _await_request(self) -> None:
        if request := sys.stdin.buffer.readline().decode().strip():
            trace("Worker", "Cancellation/Shutdown message received.")
            self._shutting_down |= request == SHUT_DOWN
            self._cancelled = True

    def _shut_down(self, *_: object) -> None:
        self._shutting_down = self._cancelled = True

    def run(self) -> int:
        trace(
            "Worker", f"Job message:\n {json.dumps({'jobDisplayName': self._job.name}, indent=2)}"
        )
        tracking_id = f"github_{_guid()}"
        self._set_up(tracking_id)
        for step in self._steps():
            self._end_step(step.id, self._run_step(step))
        result = self._result()
        orphans = kill_orphans(f"RUNNER_TRACKING_ID={tracking_id}")
        ended = (f"Terminate orphan process: pid ({pid})" for pid in orphans)
        self._own_step("Cleaning up orphan processes", *ended)
        errors = [_SHUTDOWN_NOTICE] if self._shutting_down else []
        self._results.write(self._job.id, [f"##[error]{error}" for error in errors])
        self._results.end_job()
        _empty(self._temp)
        trace("JobRunner", f"Job result after all job steps finish: {result.name}")
        self._job.complete(result, self._reports, errors)
        trace("Worker", "Job completed.")
        return result

    def _result(self) -> Result:
        if self._cancelled and not self._shutting_down:
            return Result.Canceled
        return Result.Failed if self._failed or self._shutting_down else Result.Succeeded

    def _set_up(self, tracking_id: str) -> None:
        pairs = self._job.message["contextData"]["github"]["d"]
        github = {pair["k"]: pair["v"] for pair in pairs if isinstance(pair["v"], str)}
        name = github["repository"].partition("/")[2]
        workspace = self._work / name / name
        chosen = map(os.environ.get, _TOOL_CACHE_VARIABLES)
        tools = Path(next(filter(None, chosen), self._work / "_tool"))
        _empty(self._temp)
        for folder in (workspace, tools):
            folder.mkdir(parents=True, exist_ok=True)
        os.chdir(workspace)
        event = self._temp / "_github_workflow" / "event.json"
        event.parent.mkdir()
        context = _plain(self._job.message["contextData"]["github"])
        event.write_text(json.dumps(context.get("event", {}), indent=2), "utf-8")
        os.environ.update(
            {f"GITHUB_{key.upper()}": value for key, value in github.items()},
            CI="true",
            GITHUB_ACTIONS="true",
            GITHUB_EVENT_PATH=str(event),
            GITHUB_JOB=self._job.variable("system.github.job"),
            GITHUB_WORKSPACE=str(workspace),
            RUNNER_ARCH=platform()[1],
            RUNNER_ENVIRONMENT="self-hosted",
            RUNNER_NAME=self._own["agentname"],
            RUNNER_OS=platform()[0],
            RUNNER_TEMP=str(self._temp),
            RUNNER_TOOL_CACHE=str(tools),
            RUNNER_TRACKING_ID=tracking_id,
        )
        self._own_step(f"Current runner version: '{version()}'")

    def _steps(self) -> list[Step]:
        def hook(when: str) -> list[Step]:
            path = os.environ.get(f"ACTIONS_RUNNER_HOOK_JOB_{when}")
            return [Step(_guid(), always=True, hook=path)] if path else []

        workflow = [
            Step(
                step["id"],
                step["condition"] == "always()",
                step["inputs"]["map"][0]["value"]["lit"],
            )
            for step in self._job.message["steps"]
        ]
        return [*hook("STARTED"), *workflow, *hook("COMPLETED")]

    def _run_step(self, step: Step) -> Result:
        def is_cancelled() -> bool:
            return self._shutting_down or (self._cancelled and not step.always)

        if is_cancelled() or (self._failed and not step.always):
            return Result.Skipped
        if step.hook:
            script = Path(step.hook)
            if script.suffix != ".sh" or not script.is_file():
                return self._fail(step, f"{script} is not the path of a .sh file.")
        else:
            script = self._temp / f"{_guid()}.sh"
            script.write_text(step.script, "utf-8")
            lines = step.script.splitlines() or [""]
            self._results.write(step.id, [f"##[group]Run {lines[0]}", *lines, "##[endgroup]"])
        code = run_script(script, is_cancelled, lambda lines: self._results.write(step.id, lines))
        if is_cancelled():
            self._note_error(step, "The operation was canceled.")
            return Result.Canceled
        if code:
            return self._fail(step, f"Process completed with exit code {code}.")
        return Result.Succeeded

    def _fail(self, step: Step, message: str) -> Result:
        self._failed = True
        self._note_error(step, message)
        return Result.Failed

    def _note_error(self, step: Step, message: str) -> None:
        self._errors.append(message)
        self._results.write(step.id, [f"##[error]{message}"])

    def _own_step(self, *lines: str) -> None:
        """The worker adds two steps to each job: "Set up job" and "Complete job"."""
        step_id = _guid()
        self._results.write(step_id, list(lines))
        self._end_step(step_id, Result.Succeeded)

    def _end_step(self, step_id: str, result: Result) -> None:
        trace("StepsRunner", f"Step result: {result.name}")
        self._results.end_step(step_id)
        report = {"external_id": step_id, "conclusion": result.name.lower()}
        self._reports.append(report | {"annotations": annotations(self._errors)})
        self._errors = []


def _plain(data: Any) -> Any:
    """Turn context data into the JSON that it stands for."""
    if isinstance(data, dict) and "d" in data:
        return {pair["k"]: _plain(pair["v"]) for pair in data["d"]}
    return data


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)


def _guid() -> str:
    digits = os.urandom(16).hex()
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
