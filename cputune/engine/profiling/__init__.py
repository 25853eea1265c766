"""Looking at where a running worker spends its time."""
