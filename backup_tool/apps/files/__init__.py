"""Any other folder that the user names."""
