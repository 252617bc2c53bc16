"""Getting a request to the replica that leads."""
