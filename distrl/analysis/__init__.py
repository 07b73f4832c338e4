"""Looking at finished runs: reports, videos and probes."""
