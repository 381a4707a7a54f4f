from backup_tool.model.refill import *  # noqa: F403
