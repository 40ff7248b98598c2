"""Many distillations at once."""
