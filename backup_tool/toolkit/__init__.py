"""The parts that apps are built from."""
