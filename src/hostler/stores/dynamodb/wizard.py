"""What `hostler init` asks and writes for DynamoDB."""

from hostler.aws.wizard import ask_region
from hostler.config.prompts import Asker, Key, Setup


def ask(asker: Asker, setup: Setup) -> Setup:
    if "aws" not in setup.tables:
        setup = setup.adding("aws", ask_region(asker))
    # A stack names its table for the installation. Without a stack, the default name will do.
    names = (key.value for key in setup.top if key.name == "name")
    return setup.adding(
        "store", *(Key("table", name, "the stack's output Table") for name in names)
    )
