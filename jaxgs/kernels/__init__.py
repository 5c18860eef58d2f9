"""Inner loops, one folder a kind of hardware. They know arrays and tiles, not cameras or files."""
