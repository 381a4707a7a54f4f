"""Tells which files the apps' readers open."""

from backup_tool.model.view import Tree


def opened_files(monkeypatch):
    """Return a list that gains a path each time that a reader opens a file."""
    paths, real = [], Tree.open
    monkeypatch.setattr(Tree, "open", lambda tree, path: paths.append(path) or real(tree, path))
    return paths
