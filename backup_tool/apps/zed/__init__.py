"""Zed: the threads of its agent panel, and the text threads that came before them."""
