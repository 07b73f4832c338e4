"""Ideas as plug-ins, each in one short file. docs/extending.md shows how to run them."""
