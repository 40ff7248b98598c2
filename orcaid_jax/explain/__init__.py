"""Pictures of runs and rules."""
