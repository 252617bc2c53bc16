"""The options of `hostler init` that answer this provider's questions."""

import click

OPTIONS = [
    click.option(
        "--server-url", metavar="URL", help="For hosts, with no webhook: where they dial."
    ),
]
