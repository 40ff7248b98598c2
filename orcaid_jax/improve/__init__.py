"""Changes to finished rules that make them better controllers."""
