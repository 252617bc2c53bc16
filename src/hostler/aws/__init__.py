"""Calling AWS, and the tables' layout: what the EC2 provider and the DynamoDB store share."""
