"""Traces of past jobs, and what `hostler replay` makes of them. The model is `core.replay`."""
