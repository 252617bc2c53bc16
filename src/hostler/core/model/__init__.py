"""The records and settings that everything else speaks of."""
