"""A standby's life. `serve`, boto3 and the guest are real; EC2 and systemd are stand-ins."""

from tests.support.aws import iam
from tests.support.aws.cloud import LABELS, cloud
from tests.support.machines import systemd
from tests.support.machines.sandbox import require_sandbox
from tests.support.waiting import until

SCRIPT = "pre_runner_script = 'echo prepared >>/var/tmp/boots'"


async def test_a_job_runs_on_a_standby_and_none_outlives_its_pools_pause(tmp_path, dynamodb_url):
    require_sandbox()
    image = {"boot": "sandbox", "prepare": lambda instance: systemd.install(instance.sandbox)}
    async with cloud(tmp_path, dynamodb_url, **image) as serve:
        await serve.open(SCRIPT, "standby = 1", timing='heartbeat = "300ms"\nwatchdog = 1')
        instance, machine_id = await serve.launched()

        async def ready():
            (pool,) = (await serve.get("/api/v1/status"))["pools"]
            return pool["standby"]["ready"]

        await until(ready, timeout=60, interval=0.1)
        assert (instance.state, serve.github.runners) == ("stopped", [])
        assert instance.sandbox.path("/home/runner/actions-runner/bin/Runner.Listener").exists()

        job = serve.queue("cat /var/tmp/boots", labels=LABELS)
        await serve.finish(job)
        assert job.runner_name.endswith(machine_id)
        assert (instance.boots, job.log.split().count("prepared")) == (2, 1)
        await serve.stored_as(machine_id, "completed")

        await until(ready, timeout=60, interval=0.1)
        serve.process.terminate()
        await serve.process.wait()
        assert serve.logged("leaving standbys", "count=1")
        await serve.start()
        assert "1 of 1 standbys ready" in (await serve.cli("status"))[1]
        await serve.cli("pause", "cloud")
        await serve.all_gone()
        assert [each.state for each in serve.ec2.instances.values()] == ["terminated"] * 2
        assert iam.denials(serve.ec2, serve.dynamodb, table=serve.table) == []
