"""What `hostler init` asks and writes for this driver."""

from collections.abc import Iterator

from hostler.agent.drivers.wizard import Questions
from hostler.config import values
from hostler.config.errors import ConfigError
from hostler.config.prompts import Asker, Key


def _accepted(text: str) -> bool:
    if values.trim(text).lower() not in ("yes", "y"):
        raise ConfigError(
            "is needed for the process driver, whose jobs can read GitHub's credentials; "
            "otherwise start again, and choose container or a VM"
        )
    return True


def _consent(asker: Asker, public: bool) -> Iterator[Key]:
    question = "Jobs will run as you, and can read GitHub's credentials. Accept that? yes, no"
    accepted = asker.ask("expose-secrets", question, _accepted, "no")
    yield Key("process.expose_secrets", accepted, "jobs can read GitHub's credentials")


QUESTIONS = Questions("no security boundary: jobs run here, as this user", more=_consent)
