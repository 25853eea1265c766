"""Models of transformers whose `generate` is called."""
