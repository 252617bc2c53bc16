"""Where machines come from. Each folder is one `Provider`."""
