"""What happened to each chat from one snapshot to the next."""
