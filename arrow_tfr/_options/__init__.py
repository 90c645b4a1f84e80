"""The options that calls share. `declared.py` declares each one once, for Python, the CLI and Spark."""
