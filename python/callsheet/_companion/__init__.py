"""The companion: a Python process beside the scheduler, for `run_on_scheduler` and the handlers that it sets up."""
