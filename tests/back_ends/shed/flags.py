import click

OPTIONS = [click.option("--shed-image", help="For shed: the folder of an unpacked runner.")]
