"""What happens to one machine: how its status changes, and when it must go."""
