"""The oblique tree. Every step between `scaling` and `rounding` works in scaled units."""
