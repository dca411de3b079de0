"""`recentd loadtest`: plays a scenario, and checks the four promises meanwhile."""
