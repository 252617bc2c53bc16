"""A real `serve`, through a rename and a change of GitHub's address."""

from hostler.demo.github import GitHub
from tests.support.serve import ON_DEMAND
from tests.support.waiting import until


async def test_a_renamed_repository_is_served_after_a_restart_and_its_old_name_is_not(serve):
    serve.configure(ON_DEMAND, github={"scope": "acme/api"})
    await serve.start()
    await serve.finish(serve.queue())
    await serve.all_gone()
    await serve.kill()
    serve.github.rename_repository("acme/api", "acme/core")
    serve.github.add_repository("acme/api")
    await serve.start()

    strangers = serve.queue()
    await serve.finish(serve.queue(repository="acme/core"))
    await serve.all_gone()
    assert strangers.status == "queued"
    (problem,) = (await serve.get("/api/v1/status"))["problems"]
    assert "Write acme/core in the file" in problem


async def test_an_apps_scale_set_follows_its_organisation(serve):
    app = serve.github.add_app()
    as_app = {"token": None, "app_id": str(app.id), "private_key": app.private_key}
    serve.configure(ON_DEMAND + 'demand = "scale_set"', github=as_app)
    await serve.start()
    await serve.finish(serve.queue())
    await serve.all_gone()
    await serve.kill()
    serve.github.rename_account("acme", "corp")
    serve.github.add_repository("acme/api")
    await serve.start()

    strangers = serve.queue()
    await serve.finish(serve.queue(repository="corp/api"))
    await serve.all_gone()
    assert strangers.status == "queued"
    assert [each.scope for each in serve.github.scale_sets.sets.values()] == ["corp"]


async def test_a_store_is_refused_on_another_github_unless_the_server_has_only_moved(serve):
    async def answers():
        return await serve.get("/api/v1/status")

    serve.configure(ON_DEMAND, slots=0)
    await serve.start()
    await until(answers)
    await serve.kill()
    async with GitHub() as other:
        serve.configure(ON_DEMAND, slots=0, github={"url": other.url})
        code, _, said = await serve.cli("serve")
        assert code == 1
        assert not [call for call in other.requests if "acme" in call.path]
        assert f'moved_from = "{serve.github.url}"' in said

        for moved_from in (serve.github.url, None):
            serve.configure(ON_DEMAND, slots=0, github={"url": other.url, "moved_from": moved_from})
            await serve.start()
            await until(answers)
            await serve.kill()


async def test_a_reload_to_another_github_changes_nothing(serve, running):
    async with running() as it, GitHub() as other:
        serve.configure(ON_DEMAND, slots=0, github={"url": other.url})
        await it.reload()
        (problem,) = it.replica.reload_problems
        assert f"The store belongs to {serve.github.url}" in problem
        assert not other.requests
