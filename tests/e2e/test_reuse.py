"""A `reuse` pool under a real `serve`, with real guests whose jobs really execute."""

import json

import pytest

from tests.fakes.ec2 import SUBNETS, TEMPLATE
from tests.support.aws import iam
from tests.support.aws.cloud import cloud
from tests.support.machines.sandbox import require_sandbox
from tests.support.waiting import until

POOL = '[[pools]]\nname = "warm"\nreuse = true\nregistration = "{}"\n'
TOOLS = "../../_tool"

# The runner kills a process that still has its tracking variable, so the job waits for the exec.
FIRST = f"""
touch built; mkdir -p {TOOLS}; touch {TOOLS}/node
RUNNER_TRACKING_ID= setsid sh -c 'echo $$ >{TOOLS}/stray; exec sleep 600' >/dev/null 2>&1 &
until test -s {TOOLS}/stray; do sleep 0.02; done
"""
STRAY_LIVES = f"kill -0 $(cat {TOOLS}/stray)"
SAME_RUN = f"test -e built; {STRAY_LIVES}"
NEXT_RUN = f"test -e {TOOLS}/node; test ! -e built; if {STRAY_LIVES}; then exit 1; fi"


async def two_runs(serve):
    """Two jobs of run 7, then one of run 8. Return once the machine is back in its pool."""
    jobs = []
    for run_id, step, more in ((7, FIRST, True), (7, SAME_RUN, False), (8, NEXT_RUN, False)):
        jobs.append(serve.queue(step, labels=[str(run_id)], run_id=run_id))
        serve.github.runs[run_id].unfinished = more
        await serve.finish(jobs[-1])
        if not more:
            await until(lambda: serve.machines("idle"), interval=0.05)
    assert [job.runner.labels for job in jobs] == [["7"], ["7"], ["8"]]
    assert (len(await serve.machines()), serve.github.runners) == (1, [])
    assert "Traceback" not in serve.log
    return jobs


@pytest.mark.parametrize("registration", ["jit", "token"])
async def test_two_runs_share_a_machine_under_the_process_agent(serve, registration):
    log = serve.folder / "cleanings"
    serve.use_proxy()
    serve.configure(POOL.format(registration) + f"cleanup_script = 'echo done >>\"{log}\"'")
    await serve.start()
    jobs = await two_runs(serve)
    assert len({job.runner_name for job in jobs}) == 3
    assert log.read_text().split() == ["done", "done"]


async def test_two_runs_share_an_instance_that_was_launched_for_the_first(tmp_path, dynamodb_url):
    require_sandbox()
    async with cloud(tmp_path, dynamodb_url, boot="sandbox") as serve:
        serve.use_proxy()
        serve.configure(
            f'[store]\nkind = "dynamodb"\ntable = "{serve.table}"',
            POOL.format("token"),
            f'[pools.ec2]\nlaunch_template = "{TEMPLATE}"\nsubnets = {json.dumps(list(SUBNETS))}',
            slots=0,
        )
        await serve.start()
        await two_runs(serve)
        (instance,) = serve.ec2.instances.values()
        assert instance.tags["InitialRunId"] == "7"
        assert iam.denials(serve.ec2, serve.dynamodb, table=serve.table) == []

        tokens = [c.reply["token"] for c in serve.github.requests if "registration-token" in c.path]
        readable = json.dumps(await serve.call("Scan")) + instance.user_data.decode()
        assert tokens
        assert not [token for token in tokens if token in readable]
