"""What can go wrong, by where it does."""

from tests.simulation.faults import github, machines, operator, replicas
from tests.simulation.faults.registry import FAULTS

__all__ = ["FAULTS", "github", "machines", "operator", "replicas"]
