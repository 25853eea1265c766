"""Models of transformers that generate, with their decoding loop on another engine."""
