"""Describes the folders of plain files that the user names."""

from backup_tool.model.app import App, ChatFormat, each_snapshot
from backup_tool.model.stores import AllowList, Files


def _load_format() -> ChatFormat:
    from backup_tool.apps.files import chats

    return ChatFormat(
        reader=chats.FileReader(),
        plan_restore=each_snapshot(chats.plan_restore),
    )


PLAIN_FILES = App(
    name="files",
    title="Other files",
    roots=lambda _machine: (),  # only those of `roots.files` in the configuration
    allow_list=AllowList(Files("**")),
    load_format=_load_format,
)
