"""What a pool should do now: which job gets which machine, and how many to launch or retire."""
