"""A mailbox on EC2: rows of the DynamoDB table, whose keys are the strings `pk` and `sk`.

IAM can hold an instance to partition keys that contain `${aws:userid}`, which is its role's id, a
colon and its instance id. It cannot tell sort keys apart, so orders and the report each have a
partition. `mailbox` is the role's id.

    orders   seq (N) and body (S, the JSON). The coordinator writes it; the guest may only get it.
    report   body (S, the JSON) and expires_at (N, a TTL). The guest may only update it.
    bundle   body (B). Any guest that knows its SHA-256 may get it.
"""

Key = dict[str, dict[str, str]]


def orders_key(mailbox: str, instance_id: str) -> Key:
    return _key(f"orders#{mailbox}:{instance_id}", "orders")


def report_key(mailbox: str, instance_id: str) -> Key:
    return _key(f"report#{mailbox}:{instance_id}", "report")


def bundle_key(sha256: str) -> Key:
    return _key("bundle", sha256)


def _key(partition: str, sort: str) -> Key:
    return {"pk": {"S": partition}, "sk": {"S": sort}}
