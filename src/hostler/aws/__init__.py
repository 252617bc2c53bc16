"""Calling AWS, and the one table's layout: what the EC2 provider and the DynamoDB store share."""
