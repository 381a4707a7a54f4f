from backup_tool.system.jsonl import *  # noqa: F403
