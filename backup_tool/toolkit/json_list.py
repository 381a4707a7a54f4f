from backup_tool.model.json_list import *  # noqa: F403
