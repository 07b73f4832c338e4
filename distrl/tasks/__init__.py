"""TaskSpec: what an agent observes and does, the envs that it plays, and how it is scored."""
