"""Learning which jobs want a runner, and which pools are to find them one."""
