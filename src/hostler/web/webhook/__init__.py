"""Taking GitHub's deliveries."""
