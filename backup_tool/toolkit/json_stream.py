from backup_tool.system.json_stream import *  # noqa: F403
