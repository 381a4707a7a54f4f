"""What each AI tool stores, how to read it, and which changes put a chat back. Apps never write."""
