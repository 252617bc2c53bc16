"""The EC2 provider: instances from RunInstances, with their mailboxes in DynamoDB."""

from hostler.providers.ec2.provider import Ec2Provider, open_provider

__all__ = ["Ec2Provider", "open_provider"]
