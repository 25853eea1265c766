"""The sweep of a service, whose servers are slow to start and run one at a time."""
