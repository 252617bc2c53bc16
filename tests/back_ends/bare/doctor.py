import shutil

from hostler.agent.settings import driver_of
from hostler.core.checks import Check, failure, ok


def checks(host):
    async def find_shell():
        shell = driver_of(host.agent).shell
        return ok(f"{shell} is there.") if shutil.which(shell) else failure(f"Install {shell}.")

    yield Check("shell", "", find_shell, [host.driver])
