import json
import random
import re

import pytest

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
    '{\r  "a": 1 // a lone carriage return ends it too\r}',
    '{"general": {"x": 1}, "general": {}}',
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


NAMES = ["a", "b", "//", "é", '"', "/*"]
SCALARS = [None, True, 0, -1.5, "", "// no", "/* no", "*/", "\\", '",}', "\u2028é"]
COMMENTS = ["//#{}\n", '// #{} "}}, \n', "/*#{}*/", "/* #{} //\n ] */", "// #{} /*\n"]


def any_value(chance, depth):
    kind = chance.choice([dict, list, None]) if depth else None
    if kind is None:
        return chance.choice(SCALARS)
    members = {name: any_value(chance, depth - 1) for name in chance.sample(NAMES, chance.randrange(4))}
    return members if kind is dict else list(members.values())


def written_by_hand(document, chance):
    """Put blanks and numbered comments between any two tokens."""
    pieces = []
    for number, token in enumerate(re.findall(r'"(?:[^"\\]|\\.)*"|[-\w.]+|\S', json.dumps(document))):
        gaps = ["", "", " ", "\n", "\n\t", chance.choice(COMMENTS).format(number)]
        pieces += [token, chance.choice(gaps), chance.choice(gaps[:-1])]
    return chance.choice(["", "\ufeff"]) + "".join(pieces).replace("\n", chance.choice(["\n", "\r\n"]))


def containers(value, keys=()):
    if isinstance(value, dict | list):
        yield keys, value
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from containers(value[key], (*keys, key))


@pytest.mark.parametrize("seed", range(4))
def test_any_edits_do_what_they_do_to_a_plain_value_and_keep_each_comment(seed):
    chance = random.Random(seed)
    for _ in range(150):
        document = {name: any_value(chance, 3) for name in chance.sample(NAMES, chance.randrange(3))}
        editor = JsonEditor(text := written_by_hand(document, chance))
        for _ in range(6):
            keys, holder = chance.choice(list(containers(document)))
            present = list(holder) if isinstance(holder, dict) else range(len(holder))
            key = chance.choice(NAMES) if isinstance(holder, dict) else chance.randint(0, len(holder))
            if key in present and isinstance(holder[key], dict | list):
                continue  # the comments inside it would rightly go
            if chance.random() < 0.5:
                editor.set([*keys, key], value := any_value(chance, 2))
                if isinstance(holder, list) and key not in present:
                    holder.append(value)
                else:
                    holder[key] = value
            elif key in present and (len(holder) > 1 or not keys):
                before = editor.text
                editor.remove([*keys, key])
                del holder[key]
                if isinstance(key, str):  # as do those between a name and its value
                    assert before.count("#") - editor.text.count("#") <= 2
                    text = editor.text
            assert editor.value == document, text
            assert re.findall(r"#\d+", editor.text) == re.findall(r"#\d+", text)


def test_removing_the_last_value_takes_the_emptied_objects_unless_a_comment_is_in_one():
    editor = JsonEditor('{"a": { // mine\n"b": {"c": [1]}}}')
    editor.remove(["a", "b", "c", 0])
    assert editor.text == '{"a": { // mine\n}}'
