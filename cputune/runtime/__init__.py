"""All that an export runs. It imports nothing else of cputune, and is copied as it is."""
