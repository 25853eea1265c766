"""The sweep's side of a model: finding, recording, converting and shipping it."""
