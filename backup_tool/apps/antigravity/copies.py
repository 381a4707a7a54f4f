"""Plans a saved conversation as a new one, with another id and title."""

from backup_tool.apps.antigravity.formats.conversation import ConversationCopy
from backup_tool.apps.antigravity.formats.products import Product
from backup_tool.model.changes import Generated, PutDatabase
from backup_tool.model.chat import Alias
from backup_tool.model.draft import Draft
from backup_tool.model.row_edits import RowEdits
from backup_tool.sqlite.rows import Table, Text
from backup_tool.system import jsontext
from backup_tool.toolkit.cells import bytes_in
from backup_tool.toolkit.protobuf import replaced

_ROOT_ID = 6  # a field of a conversation's metadata


def plan_files(saved: ConversationCopy, product: Product, alias: Alias, draft: Draft) -> bool:
    """Plan the files in a product's folder. Return False if there is no database to write the id into."""
    if saved.database is None or saved.damage:
        return False
    tree, annotations = product.tree, f"{product.folder}/annotations/{alias.id}.pbtxt"
    draft.put(tree, annotations, Generated.of(b"title:" + jsontext.dumps(alias.title)), alias.id)
    for path in saved.paths:
        _, kind, _, *below = path.split("/", 3)
        if kind == "brain" and below:
            draft.put(tree, f"{product.folder}/brain/{alias.id}/{below[0]}", saved.tree.files[path], alias.id)
    target, image = f"{product.folder}/conversations/{alias.id}.db", saved.tree.files[saved.database.path]
    edits, exists = _with_new_id(saved, image.path, alias.id), target in tree.files
    draft.add(
        PutDatabase(
            root=tree.root, path=target, exists=exists, owner=alias.id, image=image, first_edits=edits
        )
    )
    return True


def renamed_entry(entry: bytes, old_id: str, alias: Alias) -> bytes:
    """Return a list's protobuf summary with the copy's id and title."""
    title, new_id = alias.title.encode("utf-8", "replace"), alias.id.encode()
    for field in ((1,), (15, 1)):
        entry = replaced(entry, field, lambda _: title)
    entry = replaced(entry, (4,), lambda _: new_id)  # the id of its trajectory
    return replaced(entry, (17, _ROOT_ID), lambda root: new_id if root == old_id.encode() else root)


def _with_new_id(saved: ConversationCopy, path: str, new_id: str) -> RowEdits:
    edits, name = RowEdits(), Text.of(new_id)
    with saved.tree.database(path) as connection:
        for row in Table(connection, "trajectory_meta").select():
            edits.delete("trajectory_meta", {"trajectory_id": row.get("trajectory_id")}, new_id)
            renamed = {**row, "trajectory_id": name, "cascade_id": name}
            edits.put("trajectory_meta", {"trajectory_id": name}, renamed, new_id)
        for row in Table(connection, "trajectory_metadata_blob").select():
            data = bytes_in(row, "data")
            data = replaced(data, [_ROOT_ID], lambda root: bytes(name) if root == saved.id.encode() else root)
            edits.put("trajectory_metadata_blob", {"id": row.get("id")}, {"data": data}, new_id)
    return edits
