"""`undo`: taking back what a journal records, except where that would destroy newer work."""
