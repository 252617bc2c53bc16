from functools import partial

from hostler.core.checks import Check, failure, ok
from hostler.guest.runner.installed import has_runner
from tests.back_ends.shed.settings import ShedNeeds


def checks(examination):
    for pool in examination.config.pools:
        if needs := pool.needs_of(ShedNeeds):
            yield Check("shed", pool.name, partial(_judge, needs.image))


async def _judge(image):
    return ok("It has a runner.") if has_runner(image) else failure("Unpack a runner there.")
