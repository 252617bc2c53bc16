from tests.aws.fixtures import aws, connect, dynamodb, rig, table_name

__all__ = ["aws", "connect", "dynamodb", "rig", "table_name"]
