"""A real `hostler agent` on a host of its own, which is a folder beside a `Serve`'s."""

from asyncio.subprocess import PIPE

from tests.support.serve import processes_in
from tests.support.waiting import until


class Agent:
    def __init__(self, serve, name):
        self.name = name
        self.serve = serve
        self.folder = serve.folder / name
        self.folder.mkdir()
        self.config = self.folder / "hostler.toml"
        self.config.write_text(
            '[agent]\ndriver = "process"\nprocess.expose_secrets = true\n'
            'image = "../runner"\nslots = 2\n'
        )
        self.process = None

    async def cli(self, *words, stdin=""):
        process = await self._spawn(*words, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        out, err = await process.communicate(stdin.encode())
        return process.returncode, out.decode(), err.decode()

    async def join(self):
        code, token, _ = await self.serve.cli("agent", "token", "--name", self.name)
        assert (code, len(token.split())) == (0, 1)
        self.token = token.strip()
        code, out, err = await self.cli("join", "-", stdin=f" {token[:50]}\n{token[50:]}\n")
        assert (code, f"as {self.name}" in out) == (0, True), err

    async def start(self):
        with (self.folder / "agent.log").open("a") as log:
            self.process = await self._spawn("run", stderr=log, start_new_session=True)

    async def kill(self):
        self.process.kill()
        await self.process.wait()

    async def shows(self, **fields):
        async def listed():
            rows = (await self.serve.get("/api/v1/agents"))["agents"]
            return any(row | fields == row for row in rows if row["name"] == self.name)

        await until(listed, interval=0.1)

    @property
    def log(self):
        return (self.folder / "agent.log").read_text()

    def guests(self):
        return processes_in(self.folder / ".hostler")

    def _spawn(self, *words, **options):
        return self.serve.hostler("agent", *words, "--config", str(self.config), **options)
