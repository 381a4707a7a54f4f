"""Which snapshots stay, and removing the others."""
