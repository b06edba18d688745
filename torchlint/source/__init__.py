"""Reading and writing source files."""
