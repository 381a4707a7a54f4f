"""The names of the folders that hold Windsurf's chats, and of the row that caches their titles."""

CASCADE = "cascade"
CACHE_KEY = "codeium.windsurf"
SUMMARIES, OPEN_CHAT = "windsurf.state.cachedTrajectorySummaries", "windsurf.state.cachedActiveTrajectory"
CACHE_MEMBERS = (SUMMARIES, OPEN_CHAT)
"""The other members of the value may hold the API key."""

DEVIN = "User/acp-events"
