"""Tables, HTML and the progress display."""
