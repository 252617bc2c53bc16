"""The options of `hostler init` that answer this provider's questions."""

import click

OPTIONS = [
    click.option("--region", help="For ec2 or dynamodb. Default: $AWS_DEFAULT_REGION."),
    click.option("--stack", metavar="NAME", help="For ec2: the stack's Name. Default: hostler."),
    click.option("--subnets", metavar="LIST", help="For ec2. Default: the launch template's."),
]
