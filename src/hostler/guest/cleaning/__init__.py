"""Making a machine fit for the next run."""
