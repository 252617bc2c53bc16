"""Short ways to write CloudFormation and IAM."""

from typing import Any

Json = dict[str, Any]


def ref(name: str) -> Json:
    return {"Ref": name}


def sub(text: str) -> Json:
    return {"Fn::Sub": text}


def arn_of(resource: str) -> Json:
    return {"Fn::GetAtt": [resource, "Arn"]}


def arn(service: str, resource: str, *, account: str = "${AWS::AccountId}") -> Json:
    """Return the ARN of something in the stack's region."""
    return sub(f"arn:${{AWS::Partition}}:{service}:${{AWS::Region}}:{account}:{resource}")


def only_if(condition: str, value: object) -> Json:
    return {"Fn::If": [condition, value, ref("AWS::NoValue")]}


def not_empty(text: Json) -> Json:
    return {"Fn::Not": [{"Fn::Equals": [text, ""]}]}


def resource(kind: str, **properties: object) -> Json:
    return {"Type": f"AWS::{kind}", "Properties": properties}


def allow(name: str, actions: list[str], resources: object, condition: Json | None = None) -> Json:
    statement = {"Sid": name, "Effect": "Allow", "Action": actions, "Resource": resources}
    return statement | ({"Condition": condition} if condition else {})


def deny(name: str, actions: list[str], resources: object) -> Json:
    return allow(name, actions, resources) | {"Effect": "Deny"}


def policy(statements: list[Json]) -> Json:
    return {"Version": "2012-10-17", "Statement": statements}


def instance_role(statements: list[Json], managed_policies: object) -> Json:
    """Only EC2 may assume the role. Anyone else could choose the session name in `aws:userid`."""
    trust = {
        "Effect": "Allow",
        "Principal": {"Service": "ec2.amazonaws.com"},
        "Action": "sts:AssumeRole",
    }
    return resource(
        "IAM::Role",
        AssumeRolePolicyDocument=policy([trust]),
        Policies=[{"PolicyName": "hostler", "PolicyDocument": policy(statements)}],
        ManagedPolicyArns=managed_policies,
    )
