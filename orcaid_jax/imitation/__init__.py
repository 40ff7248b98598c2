"""The one imitation loop, and the methods that steer it."""
