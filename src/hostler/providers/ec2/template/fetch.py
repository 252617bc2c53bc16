"""Run on the stack's coordinator before each start: SSM parameters become its files."""

import sys
from pathlib import Path, PurePosixPath

import boto3
from botocore.exceptions import BotoCoreError, ClientError

_CONFIGURATION = "hostler.toml"


def fetch(path: str, folder: Path) -> None:
    """Each parameter directly below `path` is written under the last part of its name."""
    try:
        pages = boto3.client("ssm").get_paginator("get_parameters_by_path")
        contents = {
            PurePosixPath(parameter["Name"]).name: parameter["Value"]
            for page in pages.paginate(Path=path, WithDecryption=True)
            for parameter in page["Parameters"]
        }
    except (BotoCoreError, ClientError) as error:
        sys.exit(f"Cannot read the SSM parameters below {path}: {error}")
    if _CONFIGURATION not in contents:
        sys.exit(f"There is no SSM parameter {path}/{_CONFIGURATION}. Put the configuration there.")
    for name, text in contents.items():
        (folder / name).touch(mode=0o600)
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    fetch(sys.argv[1], Path(sys.argv[2]))
