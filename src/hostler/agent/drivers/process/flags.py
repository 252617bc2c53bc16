"""The options of `hostler init` that answer this driver's questions."""

import click

OPTIONS = [
    click.option(
        "--expose-secrets",
        flag_value="yes",
        default=None,
        help="Accept that jobs can read GitHub's credentials, as --machines process needs.",
    ),
]
