"""Reading a hypervisor's answer, within a bound."""

import aiohttp

from hostler.core.model.errors import Unavailable

MAX_BODY_BYTES = 32 << 20


async def read_body(response: aiohttp.ClientResponse, sender: str) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise Unavailable(f"the answer of {sender} is over {MAX_BODY_BYTES >> 20} MiB")
    return bytes(body)
