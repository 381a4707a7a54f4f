"""The operations, such as snapshot, restore and prune, in one package each. They work on any app."""
