"""What every controller stands on: the records, their indexes, the work queue and leadership."""
