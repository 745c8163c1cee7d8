"""Which configuration to try, when to prune it, and the time budget. Nothing here runs a job."""
