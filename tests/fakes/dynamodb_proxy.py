"""A proxy in front of the DynamoDB emulator, with DynamoDB's bad days and its bill.

It adds what the emulator lacks: outages, lost replies, conflicts with a transaction under way,
unprocessed parts of batches and short pages.
"""

import asyncio
import base64
import json
import math
import re
from dataclasses import dataclass

import aiohttp
from aiohttp import web

_JSON = "application/x-amz-json-1.0"
_SINGLE_WRITES = ("PutItem", "UpdateItem", "DeleteItem")


@dataclass
class Call:
    operation: str  # such as "GetItem"
    body: dict
    access_key: str
    status: int = 0  # 0 until there is an answer
    read_units: float = 0
    write_units: float = 0


def error(code, status=400, **fields):
    """An answer for `DynamoDbProxy.intercept` to give."""
    return status, {"__type": f"com.amazonaws.dynamodb.v20120810#{code}", "message": code, **fields}


def cancelled(*codes):
    return error("TransactionCanceledException", CancellationReasons=[{"Code": c} for c in codes])


class DynamoDbProxy:
    def __init__(self, upstream_url):
        self.url = ""
        self.calls = []
        self.down = False  # True: 503. "reset": the connection drops. "hang": no answer.
        self.lose_replies = 0  # this many calls take effect, and then their connections drop
        self.intercept = lambda call: None  # may give (status, body) in DynamoDB's place
        self.batch_limit = None  # the rest of a batch comes back unprocessed
        self.page_limit = None  # a query's page ends here, as it would at 1 MB
        self.conflicts = 0
        self._upstream_url = upstream_url
        self._in_transaction = set()
        self._sizes = {}  # of the items that were written through this proxy

    @property
    def read_units(self):
        return sum(call.read_units for call in self.calls)

    @property
    def write_units(self):
        return sum(call.write_units for call in self.calls)

    def calls_of(self, operation):
        return [call for call in self.calls if call.operation == operation]

    async def __aenter__(self):
        self._closing = asyncio.Event()
        self._session = aiohttp.ClientSession()
        app = web.Application(client_max_size=16 * 2**20)
        app.router.add_post("/", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        self._closing.set()
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        signer = re.search(r"Credential=([^/]+)/", request.headers.get("Authorization", ""))
        operation = request.headers["X-Amz-Target"].partition(".")[2]
        call = Call(operation, json.loads(await request.read()), signer[1] if signer else "")
        self.calls.append(call)
        if self.down in ("reset", "hang"):
            if self.down == "hang":
                await self._closing.wait()
            return _drop(request)
        answer = error("ServiceUnavailable", 503) if self.down else self.intercept(call)
        call.status, reply = answer or self._conflict(call) or await self._forward(call, request)
        if self.lose_replies and not answer:
            self.lose_replies -= 1
            return _drop(request)
        return web.Response(status=call.status, body=json.dumps(reply).encode(), content_type=_JSON)

    def _conflict(self, call):
        taken = [_address(*write) in self._in_transaction for write in _writes(call, call.body)]
        if not any(taken) or call.operation == "BatchWriteItem":
            return None
        self.conflicts += 1
        if call.operation == "TransactWriteItems":
            return cancelled(*("TransactionConflict" if each else "None" for each in taken))
        return error("TransactionConflictException")

    async def _forward(self, call, request):
        body, unprocessed = self._cut_short(call)
        writes = _writes(call, body)
        held = {_address(*write) for write in writes if call.operation == "TransactWriteItems"}
        headers = {k: v for k, v in request.headers.items() if k.lower() != "content-length"}
        self._in_transaction |= held
        try:
            async with self._session.post(
                self._upstream_url, data=json.dumps(body), headers=headers
            ) as response:
                status, reply = response.status, json.loads(await response.read())
        finally:
            self._in_transaction -= held
        # A write that its condition refuses is billed all the same.
        if status == 200 or re.search("ConditionalCheck|Canceled", reply.get("__type", "")):
            units = sum(self._bill_write(*write, done=status == 200) for write in writes)
            call.write_units = units * (2 if held else 1)
        if status == 200:
            call.read_units = _read_units(call.operation, body, reply)
            reply |= unprocessed
        return status, reply

    def _cut_short(self, call):
        body, most = call.body, self.batch_limit
        if call.operation == "Query" and self.page_limit:
            return body | {"Limit": min(body.get("Limit", math.inf), self.page_limit)}, {}
        if not (call.operation.startswith("Batch") and most):
            return body, {}
        ((table, asked),) = body["RequestItems"].items()
        if call.operation == "BatchWriteItem":
            now, later = asked[:most], asked[most:]
            left = {"UnprocessedItems": {table: later}}
        else:
            now, later = asked | {"Keys": asked["Keys"][:most]}, asked["Keys"][most:]
            left = {"UnprocessedKeys": {table: asked | {"Keys": later}}}
        return body | {"RequestItems": {table: now}}, left if later else {}

    def _bill_write(self, table, write, *, done):
        """A unit for each KB of the item, before or after, whichever is larger."""
        address = _address(table, write)
        before = after = self._sizes.get(address, 0)
        if "Item" in write:
            after = _size(write["Item"])
        elif "UpdateExpression" in write:  # estimated, with its placeholders for names
            after = max(before, _size(write["Key"] | write.get("ExpressionAttributeValues", {})))
        elif write.get("deletes"):
            after = 0
        if done:
            self._sizes[address] = after
        return max(1, math.ceil(max(before, after) / 1024))


def _drop(request):
    if request.transport:
        request.transport.abort()
    return web.Response()


def _writes(call, body):
    """Each (table, write) of a call. A transaction's condition check counts as one."""
    if call.operation in _SINGLE_WRITES:
        found = [(body["TableName"], call.operation, body)]
    elif call.operation == "TransactWriteItems":
        found = [(w["TableName"], verb, w) for a in body["TransactItems"] for verb, w in a.items()]
    elif call.operation == "BatchWriteItem":
        tables = body["RequestItems"].items()
        found = [(table, *each) for table, asked in tables for a in asked for each in a.items()]
    else:
        found = []
    return [(table, w | {"deletes": verb.startswith("Delete")}) for table, verb, w in found]


def _address(table, write):
    key = write.get("Item") or write["Key"]
    return table, str(key.get("pk")), str(key.get("sk"))


def _read_units(operation, body, reply):
    """A unit for each 4 KB, of an item or of a query's page. Half, unless it is consistent."""

    def units(size, asked):
        return max(1, math.ceil(size / 4096)) * (1 if asked.get("ConsistentRead") else 0.5)

    if operation == "GetItem":
        return units(_size(reply.get("Item", {})), body)
    if operation in ("Query", "Scan"):
        return units(sum(map(_size, reply.get("Items", []))), body)
    total = 0
    if operation == "BatchGetItem":
        for table, asked in body["RequestItems"].items():
            sizes = [_size(item) for item in reply["Responses"].get(table, [])]
            missing = [0] * (len(asked["Keys"]) - len(sizes))
            total += sum(units(size, asked) for size in sizes + missing)
    return total


def _size(item):
    return sum(len(name.encode()) + _value_size(value) for name, value in item.items())


def _value_size(value):
    ((kind, content),) = value.items()
    match kind:
        case "S":
            return len(content.encode())
        case "B":
            return len(base64.b64decode(content))
        case "N":
            return 1 + math.ceil(len(re.sub(r"\D", "", content).strip("0")) / 2)
        case "M":
            return 3 + len(content) + _size(content)
        case "L":
            return 3 + len(content) + sum(map(_value_size, content))
        case "SS" | "NS" | "BS":
            return sum(_value_size({kind[0]: each}) for each in content)
    return 1
