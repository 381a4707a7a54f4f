"""The names of Kilo Code's extension, and of its list of tasks."""

EXTENSION, TASK_LIST = "kilocode.kilo-code", "taskHistory"
