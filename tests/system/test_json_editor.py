import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backup_tool.system.json_editor import JsonEditor

KEYS = ("general", "retention", "enabled")
TEXTS = [
    "{}",
    "{}\n",
    '{"a":1}',
    '{ "a": "// no comment", "b": [1, {"general": 2}] }',
    '\ufeff{\r\n\t"é": 1.50, // one, two\r\n\t"general": {\r\n\t\t"x": 1e3 /* } */\r\n\t}\r\n}\r\n',
    '// above\n{\n    "general": {\n        // nothing yet\n    }\n}\n// below',
    '{\n  "a": 1 // last\n}',
    '{"general": 1, "general": {"x": "\\ud83d"}}',
]


@pytest.mark.parametrize("text", TEXTS)
def test_adding_keeps_every_character_and_removing_restores_the_text(text):
    editor = JsonEditor(text)
    editor.set(KEYS, False)
    assert editor.get(KEYS) is False
    rest = iter(editor.text)
    assert all(character in rest for character in text)
    assert ("\r\n" in text) == ("\r\n" in editor.text)
    editor.remove(KEYS)
    assert editor.text == text


@pytest.mark.parametrize(
    ("text", "rest"),
    [
        ('{"x": 0, "a": 1}', '{ "a": 1}'),
        ('{\n "a": 1, // mine\n "x": 0}', '{\n "a": 1 // mine\n }'),
        ('{\n "a": 1, // mine\n "x": 0, "b": 2\n}', '{\n "a": 1, // mine\n  "b": 2\n}'),
        ('{\n "a": 1,\n "x": 0 /* , */ ,\n "b": 2\n}', '{\n "a": 1, /* , */ \n "b": 2\n}'),
    ],
)
def test_removing_from_a_text_that_was_edited_since(text, rest):
    editor = JsonEditor(text)
    editor.remove(["x"])
    assert editor.text == rest


VALUES = st.recursive(st.none() | st.integers() | st.text('a"\\/*,}'), st.lists, max_leaves=4)


@given(st.dictionaries(st.text("ab/", max_size=2), VALUES), st.sampled_from([None, 0, 3, "\t"]), VALUES)
def test_an_edit_changes_only_its_own_value(document, indent, value):
    editor = JsonEditor(json.dumps(document, indent=indent))
    editor.set(["a"], value)
    assert json.loads(editor.text) == document | {"a": value}
    editor.remove(["a"])
    assert json.loads(editor.text) == {name: rest for name, rest in document.items() if name != "a"}
