import math
from collections.abc import Collection


def percentile(values: Collection[float], share: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(values)[math.ceil(share * len(values)) - 1]
