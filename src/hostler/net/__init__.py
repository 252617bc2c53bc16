"""What every network client and listener shares: TLS, bounded reads, rate limits, and routes."""
