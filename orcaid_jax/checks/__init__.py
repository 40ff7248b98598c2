"""Whether a student or a method keeps its contract with the loop."""
