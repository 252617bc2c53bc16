"""Acting on machines: launching, registering, ordering, watching and ending them."""
