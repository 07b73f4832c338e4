"""Recorded experience: its format, and how it is written, streamed and imported."""
