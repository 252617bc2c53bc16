"""How a route is described, for the API's OpenAPI document."""

from collections.abc import Mapping

from msgspec import Struct, defstruct

V1 = "/api/v1"


class Operation(Struct):
    id: str
    route: str
    summary: str
    gives: object  # `str` stands for Prometheus's text
    takes: object = None
    query: Mapping[str, object] = {}
    accepted: object = None  # the body of a 202
    public: bool = False


def shape_of(title: str, /, **fields: object) -> type[Struct]:
    """For a reply that its handler builds as a dictionary."""
    return defstruct(title, list(fields.items()))
