"""The one way to change an app's data: plan, apply, journal and undo."""
