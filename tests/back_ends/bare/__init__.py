"""An example driver, whose machine is one process group.

It is as short as it is because it forgets its machines when the agent stops. A real driver must
find them again: `tests/agent/drivers/test_contract.py` holds it to that.
"""
