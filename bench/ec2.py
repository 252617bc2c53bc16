"""A real `serve` on the fake EC2, with its rate limits, and on the DynamoDB emulator."""

import asyncio
import dataclasses
import shlex
import time
from contextlib import asynccontextmanager

import msgspec

from bench.figures import Figure, percentile
from hostler.guest import rows
from hostler.guest.protocol import Orders
from hostler.guest.settings import Settings
from tests.fakes.ec2 import ROLE_ID
from tests.fakes.guest import SimulatedGuest
from tests.support.cloud import LABELS, cloud
from tests.support.ministack import ministack
from tests.support.waiting import until

BOOT_S = 25
JOB_S = 60


async def burst(folder):
    """500 jobs at once, each a minute long, on simulated guests that boot in 25 s"""
    async with serving(folder, "max = 500") as serve:
        guests = SimulatedGuests(serve)
        began = time.time()
        jobs = [serve.queue(str(JOB_S), labels=LABELS) for _ in range(500)]

        async def all_bound():
            machines = (await serve.get("/api/v1/machines"))["machines"]
            return sum(bool(machine["instance_id"]) for machine in machines) >= len(jobs)

        await until(all_bound, timeout=300, interval=0.25)
        bound_s = time.time() - began
        await serve.finish(*jobs, timeout=900)
        await serve.all_gone()
        launches = serve.ec2.calls_to("RunInstances")
        waits = [at - began for at in guests.registered_at]
        return [
            Figure("all instances accepted and bound", bound_s, "s", at_most=15),
            Figure("RunInstances calls", len(launches)),
            Figure("of which throttled", sum(bool(call.error) for call in launches)),
            Figure("instances used", len(serve.ec2.instances)),
            Figure("queued to registered, median", percentile(waits, 0.5), "s"),
            Figure("queued to registered, the last", max(waits), "s"),
            *units("the coordinator", serve.dynamodb.calls, len(jobs)),
        ]


async def job(folder):
    """5 jobs at once, each a minute long, on real guests in sandboxes"""
    async with serving(folder, "", boot="sandbox") as serve:
        jobs = [serve.queue(f"sleep {JOB_S}", labels=LABELS) for _ in range(5)]
        await serve.finish(*jobs, timeout=300)
        await serve.all_gone()
        by_guests = [c for c in serve.dynamodb.calls if c.access_key in serve.ec2.identities.issued]
        others = [
            c for c in serve.dynamodb.calls if c.access_key not in serve.ec2.identities.issued
        ]
        return [
            *units("the coordinator", others, len(jobs)),
            *units("its guest", by_guests, len(jobs)),
        ]


@asynccontextmanager
async def serving(folder, pool, **ec2_options):
    with ministack(folder) as url:
        async with cloud(folder, url, **ec2_options) as serve:
            await serve.open(pool, timing="")
            await asyncio.sleep(2)  # past the first poll, and the look-up of the template
            serve.dynamodb.calls.clear()
            yield serve


def units(who, calls, jobs):
    return [
        Figure(f"DynamoDB read units a job, {who}", sum(c.read_units for c in calls) / jobs),
        Figure(f"DynamoDB write units a job, {who}", sum(c.write_units for c in calls) / jobs),
    ]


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
