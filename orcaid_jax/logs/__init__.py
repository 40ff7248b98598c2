"""Reading logs of observations and actions. `log` loads pandas and Arrow, which is slow."""
