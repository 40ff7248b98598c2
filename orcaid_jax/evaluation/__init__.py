"""Reports on a policy, from fresh episodes."""
