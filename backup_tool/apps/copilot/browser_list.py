"""code-server keeps its list of chats in the browser, out of reach. There a chat returns by an import.

VS Code lists an imported chat under its own id if the file has that id and the time of its creation.
"""

from backup_tool.model.changes import Generated
from backup_tool.model.draft import Draft
from backup_tool.model.view import Tree
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import objects_at, text_at

_WHY = (
    "This editor keeps its list of chats in your browser, which chatbak cannot read or change. If that list "
    "lacks a chat, open its folder, run the command `Chat: Import Chat...`, and close the chat's tab."
)


def plan_import(state: Json, title: str, tree: Tree, path: str, draft: Draft, owner: str) -> None:
    """Plan the document that the user can import. VS Code itself ignores one that has a log beside it."""
    current = tree.json_object(path)
    if current != state and not draft.planned(tree, path):
        if path in tree.files and not (current and _request_ids(current) <= _request_ids(state)):
            draft.keep_beside(tree, path, owner)
        draft.put(tree, path, Generated.of(jsontext.dumps(state)), owner)
    if owner in draft.owners() and owner not in draft.verdicts:
        draft.decide(owner, "restore", "only its file; the editor may not list it until you import it")
    draft.note(_WHY)
    draft.note(f'To list "{title}", import {tree.root.path / path}')


def _request_ids(state: Json) -> set[str]:
    return {text_at(request, "requestId") for request in objects_at(state, "requests")}
