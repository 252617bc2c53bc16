"""The store that several replicas can share: one DynamoDB table."""
