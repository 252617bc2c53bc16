"""From a pool to RunInstances: what to launch, where, and what a refusal means."""
