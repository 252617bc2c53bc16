"""AWS's names and ids. They are checked for shape only: loading contacts nothing."""

import re

from hostler.config.errors import ConfigError
from hostler.config.values import flag, line, trim, words

MAX_TAGS = 40  # of EC2's 50: the rest are for Hostler's own and the launch template's
MAX_TAG_KEY_CHARS = 128
MAX_TAG_VALUE_CHARS = 256
MAX_CHOICES = 20  # of instance types, and of subnets: a launch may try every pair
_RESERVED_TAGS = ("aws:", "hostler:")
_ID = "(?:[0-9a-f]{8}|[0-9a-f]{17})"


def region(text: str) -> str:
    name = trim(text).lower()
    if not re.fullmatch(r"[a-z]{2,4}(-[a-z]{1,16}){1,2}-[0-9]{1,2}", name):
        raise ConfigError('must be a region such as "us-east-1", with no zone letter at its end')
    return name


def table_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{3,255}", trim(text)):
        raise ConfigError('must be a name, not an ARN: 3 to 255 letters, digits, "-", "_" and "."')
    return trim(text)


def launch_template(text: str) -> str:
    text = trim(text)
    shape = f"lt-{_ID}" if text.startswith("lt-") else r"[A-Za-z0-9()./_-]{1,128}"
    if not re.fullmatch(shape, text):
        raise ConfigError(
            'must be an id such as "lt-0123456789abcdef0", or a name of up to 128 letters, digits '
            'and "()./_-"; the stack of `hostler aws template` gives it as LaunchTemplate'
        )
    return text


def ami(text: str) -> str:
    text = trim(text).removeprefix("resolve:").removeprefix("ssm:")  # as EC2's own tools spell it
    if not re.fullmatch(rf"ami-{_ID}|(/[A-Za-z0-9_.-]{{1,255}}){{1,15}}", text):
        raise ConfigError(
            'must be an id such as "ami-0123456789abcdef0", or the path of an SSM parameter that '
            'holds one, starting with "/"'
        )
    return text


def instance_types(items: list[str]) -> tuple[str, ...]:
    return _choices(items, r"[a-z][a-z0-9-]{0,30}\.[a-z0-9-]{1,30}", '["m7i.large", "m6i.large"]')


def subnets(items: list[str]) -> tuple[str, ...]:
    return _choices(items, f"subnet-{_ID}", '["subnet-0123456789abcdef0"]')


def _choices(items: list[str], shape: str, example: str) -> tuple[str, ...]:
    found = words(items)
    for place, item in enumerate(found, 1):
        if not re.fullmatch(shape, item):
            raise ConfigError(f"item {place} is malformed; write a list such as {example}")
    if len(found) > MAX_CHOICES:
        raise ConfigError(f"has more than {MAX_CHOICES} items; keep those that you prefer")
    return found


def markets(text: str) -> tuple[str, ...]:
    """What `spot` means, in order of preference."""
    if trim(text).lower() == "only":
        return ("spot",)
    try:
        return ("spot", "on-demand") if flag(text) else ("on-demand",)
    except ConfigError:
        raise ConfigError(
            'must be true (spot, else on-demand), "only" (spot alone) or false'
        ) from None


def tags(pairs: dict[str, str]) -> tuple[tuple[str, str], ...]:
    found = {line(key): line(value) for key, value in pairs.items()}
    if len(found) < len(pairs):
        raise ConfigError("has two keys that differ only in spaces; remove one")
    if len(found) > MAX_TAGS:
        raise ConfigError(
            f"has more than {MAX_TAGS}; EC2 allows 50, and Hostler keeps room for its own"
        )
    for key, value in found.items():
        if not 1 <= len(key) <= MAX_TAG_KEY_CHARS:
            raise ConfigError(f"has an empty or long key; use 1 to {MAX_TAG_KEY_CHARS} characters")
        if key.lower().startswith(_RESERVED_TAGS):
            raise ConfigError(
                f'"{key}" starts with {key.partition(":")[0]}:, which is reserved; rename it'
            )
        if len(value) > MAX_TAG_VALUE_CHARS:
            raise ConfigError(
                f'the value of "{key}" is too long; use up to {MAX_TAG_VALUE_CHARS} characters'
            )
    return tuple(sorted(found.items()))
