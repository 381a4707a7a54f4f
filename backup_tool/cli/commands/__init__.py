"""The commands. Those that share code share a module, and `program.py` lists them all."""
