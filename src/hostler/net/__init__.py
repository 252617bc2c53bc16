"""What every network client and listener shares: TLS, proxies, bounded reads and rate limits."""
