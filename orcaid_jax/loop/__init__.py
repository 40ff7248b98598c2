"""The distillation loop: `init`, `step` and `result`."""
