"""Making a stock image fit for a runner and its jobs."""
