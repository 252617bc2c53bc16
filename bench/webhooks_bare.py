"""The least that a receiver can do: aiohttp reads each body and checks its signature."""

import hmac
import sys

from aiohttp import web

port, secret = int(sys.argv[1]), sys.argv[2].encode()


async def handle(request):
    expected = "sha256=" + hmac.digest(secret, await request.read(), "sha256").hex()
    signed = hmac.compare_digest(request.headers["X-Hub-Signature-256"], expected)
    return web.Response(status=200 if signed else 401)


app = web.Application()
app.add_routes([web.post("/webhook", handle)])
web.run_app(app, host="127.0.0.1", port=port, backlog=1024, access_log=None)
