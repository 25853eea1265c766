"""Statistics, standings, effects and explanations: pure functions of records."""
