BUDGET_S = 120  # The page imports the winner's export, so the sweep must have time to confirm it.
