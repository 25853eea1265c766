BUDGET_S = 12
# A first server that takes over half of the budget to start is an error, unless it has a timeout.
TIMEOUT_S = 120
