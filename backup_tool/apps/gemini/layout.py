"""The names of the files in which Gemini CLI records its projects."""

REGISTRY, MARKER, MARKED_FOLDERS = "projects.json", ".project_root", ("history", "tmp")
