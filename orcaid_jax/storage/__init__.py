"""The JSON files of rules and models."""
