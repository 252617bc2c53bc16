import click

OPTIONS = [click.option("--bare-shell", help="For bare. Default: bash.")]
