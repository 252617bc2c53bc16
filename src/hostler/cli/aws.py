"""`aws template`."""

import click

from hostler.cli.common import print_json


@click.group()
def aws() -> None:
    """Set up an AWS account for EC2 runners."""


@aws.command()
@click.option("--json", is_flag=True, expose_value=False, help="It is JSON either way.")
def template() -> None:
    """Print the CloudFormation template: the table, the launch template and the roles."""
    from hostler.providers.ec2 import template

    print_json(template.template())
