"""The training loop, and the coroutines that keep each kind of role at work."""
