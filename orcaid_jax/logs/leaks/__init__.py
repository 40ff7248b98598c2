"""Columns that a policy cannot have acted on, but that would flatter a fit."""
