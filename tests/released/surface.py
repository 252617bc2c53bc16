"""What users are shown, flattened into sets of lines. It reads only what Hostler prints."""

import asyncio
import re

from prometheus_client.parser import text_string_to_metric_families


async def commands(run, *words):
    """Each command, with each spelling of its options and each of their choices."""
    text = await run(*words, "--help")
    name = " ".join(("hostler", *words))
    usage, _, subcommands = text.partition("\nCommands:\n")
    found = {name}
    for term in re.findall(r"^  (-\S.*?)(?:  |$)", usage.partition("\nOptions:\n")[2], re.M):
        for option in re.findall(r"(?<!\S)-[\w-]+", term):
            choices = re.findall(r"[\[|]([\w-]+)(?=[|\]])", term)
            found |= {f"{name} {option}", *(f"{name} {option} {each}" for each in choices)}
    inner = (commands(run, *words, each) for each in re.findall(r"^  (\w\S*)", subcommands, re.M))
    return found.union(*await asyncio.gather(*inner))


def api(document):
    """Each operation, with its parameters and the fields of its bodies."""
    found = set()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            name = f"{method.upper()} {path}"
            found.add(name)
            found |= {f"{name} {p['in']} {p['name']}" for p in operation.get("parameters", ())}
            bodies = {"request": operation.get("requestBody", {}), **operation["responses"]}
            for role, body in bodies.items():
                for content in body.get("content", {}).values():
                    inside = fields(content.get("schema", {}), document)
                    found |= {f"{name} {role} {field}" for field in inside}
    return found


def fields(schema, root, path=""):
    """Each property of a JSON Schema by its path, and each word that it takes as `path=word`."""
    if not isinstance(schema, dict):
        return set()
    if "$ref" in schema:
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return fields(target, root, path)
    words = schema.get("enum", [schema.get("const")])
    found = {f"{path}={word}" for word in words if isinstance(word, str)}
    for name, inner in schema.get("properties", {}).items():
        inner_path = f"{path}.{name}".lstrip(".")
        found |= {inner_path, *fields(inner, root, inner_path)}
    branches = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
    for inner in (*branches, schema.get("items"), schema.get("additionalProperties")):
        found |= fields(inner, root, path)
    return found


def metrics(text):
    """Each metric with its type, and each series with each of its labels."""
    found = set()
    for family in text_string_to_metric_families(text):
        found.add(f"{family.name} is a {family.type}")
        for sample in family.samples:
            found |= {f"{sample.name}{{{label}}}" for label in sample.labels}
    return found
