"""A whole run in a folder: its options, files and checkpoints."""
