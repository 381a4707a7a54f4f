"""Runs that nobody watches, and telling the user how they went."""
