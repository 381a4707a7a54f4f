"""The operations: snapshot, diff, restore, undo and verify. They work on any app."""
