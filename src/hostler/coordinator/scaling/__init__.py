"""How big each pool is to be now, and carrying out its plan."""
