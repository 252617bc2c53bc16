"""An EC2 pool whose coordinator keeps its records in SQLite."""

from tests.support.aws import iam
from tests.support.aws.cloud import LABELS, cloud
from tests.support.machines.sandbox import require_sandbox
from tests.support.waiting import until


async def test_a_job_outlives_a_restart_and_the_table_holds_only_mail(tmp_path, dynamodb_url):
    require_sandbox()
    async with cloud(tmp_path, dynamodb_url, boot="sandbox") as serve:
        serve.table_section = "[aws]"
        await serve.open()
        job = serve.queue("until [ -e /tmp/go ]; do sleep 0.05; done", "whoami", labels=LABELS)
        instance, _ = await serve.launched()
        await until(lambda: job.started_at)
        await serve.kill()
        await serve.start()
        instance.sandbox.path("/tmp/go").touch()
        await serve.finish(job)
        await until(lambda: instance.state == "terminated")

        assert "runner" in job.log.split()
        assert (len(serve.ec2.instances), serve.github.runners) == (1, [])
        assert (serve.folder / ".hostler/hostler.db").exists()
        kinds = {row["pk"]["S"].partition("#")[0] for row in (await serve.call("Scan"))["Items"]}
        assert {"bundle", "report"} <= kinds <= {"bundle", "orders", "report"}
        assert iam.denials(serve.ec2, serve.dynamodb, table=serve.table) == []
