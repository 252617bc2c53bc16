"""Speaking to GitHub: HTTP, logging in, the session, and the calls about a job."""
