"""The guest on EC2: its mailbox in DynamoDB, and the notice that a spot instance gets."""

import threading
from typing import Optional

from hostler.guest.clock import Clock
from hostler.guest.mail.aws import Aws, AwsError, Metadata
from hostler.guest.mail.mailbox import MailboxAway, read_orders, write_report
from hostler.guest.mail.rows import orders_key, report_key
from hostler.guest.protocol import Orders, Report

WAITING_POLL_S = 0.5
BUSY_POLL_S = 5.0  # No order affects a running job, so polls can be rare.
SPOT_POLL_S = 5.0
# The report expires, because a late update would recreate a row that the coordinator has deleted.
REPORT_TTL_S = 24 * 3600


class TableMailbox:
    """A mailbox in DynamoDB. It makes the only two calls that the instance's role allows."""

    def __init__(self, aws: Aws, mailbox: str, instance_id: str, clock: Clock) -> None:
        self._clock = clock
        self._aws = aws
        self._orders_key = orders_key(mailbox, instance_id)
        self._report_key = report_key(mailbox, instance_id)
        self._waiting = threading.Event()  # This is clear while a job runs.
        self._waiting.set()

    def next_orders(self, after: int) -> Optional[Orders]:
        try:
            row = self._aws.dynamodb("GetItem", Key=self._orders_key, ConsistentRead=True)
        except AwsError as error:
            raise MailboxAway(str(error)) from None
        body = row.get("Item", {}).get("body", {}).get("S")
        if body and (orders := read_orders(body)).seq > after:
            return orders
        if self._waiting.is_set():
            self._clock.sleep(WAITING_POLL_S)
        else:
            self._waiting.wait(BUSY_POLL_S)
        return None

    def put_report(self, report: Report) -> None:
        if report.busy:
            self._waiting.clear()
        else:
            self._waiting.set()
        try:
            self._aws.dynamodb(
                "UpdateItem",
                Key=self._report_key,
                UpdateExpression="SET #body = :body, expires_at = :expires_at",
                ExpressionAttributeNames={"#body": "body"},
                ExpressionAttributeValues={
                    ":body": {"S": write_report(report).decode()},
                    ":expires_at": {"N": str(int(self._aws.now()) + REPORT_TTL_S)},
                },
            )
        except AwsError as error:
            raise MailboxAway(str(error)) from None


def await_spot_notice(metadata: Metadata, poll_s: float, clock: Clock) -> None:
    """Return when EC2 has said that it will take the instance back, which may be never."""
    while True:
        try:
            if metadata.get("spot/instance-action"):
                return
        except AwsError:
            pass  # the notice stays, so the next poll finds it
        clock.sleep(poll_s)
