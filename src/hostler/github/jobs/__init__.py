"""Learning of jobs: from webhooks, from polling, and from the past."""
