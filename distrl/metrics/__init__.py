"""What a run counts, logs and shows while it trains."""
