"""What `hostler init` asks and writes for EC2. The stack's name also names what it makes."""

from hostler.aws.wizard import ask_region
from hostler.config.prompts import Asker, Key, Setup
from hostler.config.values import installation_name
from hostler.providers.ec2.settings import subnet_ids

_ADVICE = "EC2 needs `hostler[aws]`, and the stack of `hostler aws template`: see docs/aws.md."


def ask(asker: Asker, public_url: str) -> Setup:
    region = ask_region(asker)
    stack = asker.ask("stack", "The stack's output Name", installation_name, "hostler")
    question = "The stack's output Subnets (Enter for the launch template's)"
    subnets = asker.ask("subnets", question, lambda text: subnet_ids(text.split(",")), "")
    return Setup(
        top=[Key("name", stack, "the stack's output Name")],
        tables={"aws": [region]},
        pool=[
            Key("ec2.launch_template", stack, "the stack's output LaunchTemplate"),
            *([Key("ec2.subnets", subnets)] if subnets else []),
        ],
        advice=_ADVICE,
        store="dynamodb",  # the stack has a table anyway, and it outlasts the coordinator's disk
    )
