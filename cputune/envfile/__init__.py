"""Reading env files, and merging cputune's block into them."""
