"""The EC2 provider: instances from RunInstances, with their mailboxes in DynamoDB."""
