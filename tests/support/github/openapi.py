"""Hold the calls that the stand-in for GitHub has logged against GitHub's own API description."""

import functools
import json
import re

from openapi_schema_validator import OAS30Validator, oas30_format_checker

# Real operations that the subset of the description leaves out, and one of like shape for each.
# Their paths and queries are checked, and their replies against the given part of the other's.
_PAGED = {"per_page", "page", "type", "sort", "direction"}
_REPOSITORIES = ("/installation/repositories", "properties", "repositories")
BEYOND_THE_SUBSET = {
    "/orgs/{org}/repos": (_PAGED, _REPOSITORIES),
    "/users/{username}/repos": (_PAGED, _REPOSITORIES),
    "/repos/{owner}/{repo}": (set(), (*_REPOSITORIES, "items")),
    "/users/{username}/installation": (set(), ("/orgs/{org}/installation",)),
}

# Any call can meet these, though the description lists them for few.
_ANYWHERE = {304, 401, 403, 404, 429}
_ERROR = {"type": "object", "required": ["message", "documentation_url"]}
_JSON = "application/json"


def violations(shared_data, requests):
    """Say what is wrong with each request in `GitHub.requests`, and with its reply."""
    paths = _paths(shared_data)
    return [
        f"{call.method} {call.path}: {problem}"
        for call in requests
        for problem in _problems(paths, call)
    ]


def _problems(paths, call):
    # github.com's description has no enterprise paths; they mirror those of organisations.
    path = re.sub("^/enterprises/", "/orgs/", call.path)
    operations = (
        methods[call.method.lower()]
        for template, methods in paths.items()
        if call.method.lower() in methods and re.fullmatch(_pattern(template), path)
    )
    operation = next(operations, None)
    if operation is None:
        yield "no such operation"
        return
    yield from _query_problems(operation, call.query)
    yield from _body_problems(operation.get("requestBody"), call.body)
    if call.status and not call.faulted:
        yield from _reply_problems(operation["responses"], call.status, call.reply)


def _pattern(template):
    return re.sub(r"\{(\w+)\}", lambda m: r"\d+" if m[1].endswith("_id") else "[^/]+", template)


def _query_problems(operation, query):
    known = {p["name"]: p["schema"] for p in operation.get("parameters", []) if p["in"] == "query"}
    for name, text in query.items():
        if name not in known:
            yield f"unknown query parameter {name}"
            continue
        value = text
        if known[name].get("type") in ("integer", "boolean"):
            value = (
                int(text) if text.isdecimal() else {"true": True, "false": False}.get(text, text)
            )
        # The prose for `created` asks for a range of times, though its schema is that of one time.
        for each in text.split("..", 1) if name == "created" else [value]:
            yield from _schema_problems(f"query parameter {name}", known[name], each)


def _body_problems(described, body):
    if described is None:
        if body:
            yield "it takes no body"
    elif body is not None:
        schema = described["content"][_JSON]["schema"]
        # GitHub ignores a field that it does not know, but ours would be a misspelling.
        yield from _schema_problems("body", schema | {"additionalProperties": False}, body)
    elif described.get("required"):
        yield "it needs a body"


def _reply_problems(responses, status, reply):
    if str(status) not in responses and status not in _ANYWHERE:
        yield f"undocumented status {status}"
    elif content := responses.get(str(status), {}).get("content"):
        yield from _schema_problems("reply", content[_JSON]["schema"], reply)
    elif status >= 400:
        yield from _schema_problems("reply", _ERROR, reply)
    elif reply is not None:
        yield f"status {status} has no body"


def _schema_problems(what, schema, value):
    for error in OAS30Validator(schema, format_checker=oas30_format_checker).iter_errors(value):
        yield f"{what}{error.json_path[1:]}: {error.message[:200]}"


@functools.cache
def _paths(shared_data):
    text = (shared_data / "github-openapi-subset.json").read_text("utf-8")
    paths = json.loads(text, object_hook=_mend)["paths"]
    for template, (parameters, (twin, *steps)) in BEYOND_THE_SUBSET.items():
        schema = paths[twin]["get"]["responses"]["200"]["content"][_JSON]["schema"]
        schema = functools.reduce(dict.__getitem__, steps, schema)
        operation = {
            "parameters": [{"name": name, "in": "query", "schema": {}} for name in parameters],
            "responses": {"200": {"content": {_JSON: {"schema": schema}}}},
        }
        paths[template] = {"get": operation}
    # Nothing in the subset is like an organisation, so only what identifies one is checked.
    identified = {"schema": {"type": "object", "required": ["id", "login"]}}
    paths["/orgs/{org}"] = {"get": {"responses": {"200": {"content": {_JSON: identified}}}}}
    return paths


def _mend(schema):
    """Correct the two places where the description refuses what GitHub itself sends."""
    if schema.get("nullable") is True and "enum" in schema:
        schema["enum"].append(None)
    if [each.get("title") for each in schema.get("allOf", [])] == ["Simple User", "Enterprise"]:
        schema["anyOf"] = schema.pop("allOf")
    return schema
