"""Simulated guests for the instances of the fake EC2."""

import asyncio
import dataclasses
import shlex
import time

import msgspec

from hostler.guest.mail import rows
from hostler.guest.protocol import Orders
from hostler.guest.settings import Settings
from tests.fakes.ec2 import ROLE_ID
from tests.fakes.guest import SimulatedGuest

BOOT_S = 25


class SimulatedGuests:
    """They write real reports. Orders reach them as they are written: 500 polling guests would
    measure the emulator."""

    def __init__(self, serve):
        self.registered_at = []
        self._serve = serve
        self._by_orders_key = {}
        serve.ec2.boot = self._live
        serve.dynamodb.intercept = self._overhear

    async def _live(self, instance):
        serve, reports = self._serve, asyncio.Queue()
        guest = SimulatedGuest(
            serve.github,
            reports.put_nowait,
            lambda: reports.put_nowait(None),
            boot_s=BOOT_S,
            first_orders=simulated(first_orders_in(instance.user_data), serve.github),
        )
        self._by_orders_key[rows.orders_key(ROLE_ID, instance.id)["pk"]["S"]] = guest
        registered = False
        try:
            while report := await reports.get():
                if guest.runner and not registered:
                    registered = True
                    self.registered_at.append(time.time())
                await serve.call(
                    "UpdateItem",
                    Key=rows.report_key(ROLE_ID, instance.id),
                    UpdateExpression="SET body = :body",
                    ExpressionAttributeValues={
                        ":body": {"S": msgspec.json.encode(report).decode()}
                    },
                )
            serve.ec2.power_off(instance)
        finally:
            guest.power_off()

    def _overhear(self, call):
        item = call.body.get("Item", {}) if call.operation == "PutItem" else {}
        if guest := self._by_orders_key.get(item.get("pk", {}).get("S")):
            orders = msgspec.json.decode(item["body"]["S"], type=Orders)
            guest.receive(simulated(orders, self._serve.github))


def simulated(orders, github):
    """A simulated guest takes its runner's id for a JIT config."""
    if not (orders and orders.runner):
        return orders
    runner = next((r for r in github.runners if r.name == orders.runner.name), None)
    order = dataclasses.replace(orders.runner, jit_config=str(runner.id if runner else 0))
    return dataclasses.replace(orders, runner=order)


def first_orders_in(user_data):
    line = next(line for line in user_data.decode().splitlines() if ">settings.json" in line)
    return msgspec.json.decode(shlex.split(line)[2], type=Settings).first_orders
