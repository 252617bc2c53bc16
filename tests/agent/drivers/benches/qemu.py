import contextlib

from hostler.agent.drivers.qemu.driver import open_driver
from hostler.core.model.settings import AgentSettings
from hostler.guest.settings import Profile
from tests.agent.drivers.bench import Bench
from tests.support.machines import vm


@contextlib.asynccontextmanager
async def open_bench(request, folder):
    image, own = vm.debian()
    settings = AgentSettings(
        driver="qemu", labels=frozenset(), slots=2, image=image, cpus=1, memory_mib=384, own=own
    )
    yield Bench(
        settings=settings,
        open_driver=open_driver,
        # As the bootstrap does when it fails: the words go to the guest's log, not to the console.
        ending="exec >>/var/log/user-data.log; printf '%020000d\\n' 0; echo the end; poweroff -f\n",
        profile=Profile(boot_timeout_s=300, job_timeout_s=60, heartbeat_s=1, watchdog_s=1),
    )
