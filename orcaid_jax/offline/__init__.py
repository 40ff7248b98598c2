"""Fits to arrays and logs, with no teacher and no simulator."""
