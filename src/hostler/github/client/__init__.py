"""Calling GitHub's REST API: credentials, rate limits, caches and paging."""
