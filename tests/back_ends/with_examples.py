"""`hostler`, with two more lines in its registry."""

from hostler import registry

registry.DRIVERS["bare"] = "tests.back_ends.bare"
registry.PROVIDERS["shed"] = "tests.back_ends.shed"

if __name__ == "__main__":
    from hostler.cli import main

    main(prog_name="hostler")
