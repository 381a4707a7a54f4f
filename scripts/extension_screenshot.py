"""Makes the README's picture of the extension, from made-up chats in real VS Code.

python scripts/extension_screenshot.py [FILE.png [THEME]]
"""

import sys
import tempfile
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(PROJECT))

from tests.extension.installation import Installation  # noqa: E402
from tests.support.claude_code import ClaudeHome  # noqa: E402
from tests.support.cursor import CursorHome  # noqa: E402

LOST = "Why is the connection pool full?"
REPLY = """\
The export handler takes a connection and returns early when the report is empty, so it never gives it back.

```python
with pool.connection() as connection:
    rows = connection.execute(REPORT, [month]).fetchall()
```

With the `with` block, **every** path releases it."""
CHATS = [
    ("/code/blog", "Resize images on upload"),
    ("/code/billing", "Plan the billing migration"),
    ("", "Cache the product search"),
    ("", "Rate limit the login form"),
    ("", "Retry webhooks"),
    ("", "Flaky checkout test"),
    ("", "Add dark mode"),
]


def make_history(installed: Installation, project: Path) -> None:
    """Save some chats, and lose one. Its project is made up, since the picture shows it."""
    cursor, claude = CursorHome(installed.home), ClaudeHome(installed.home)
    for number, (folder, title) in enumerate(CHATS):
        claude.clock = int(time.time()) - (len(CHATS) - number) * 50_000
        cursor.clock, place = claude.clock * 1000, folder or str(project)
        if number % 2:
            claude.chat(f"chat-{number}", title, "Done.", project=place, title=False)
        else:
            cursor.chat(f"chat-{number}", title, "Done.", project=place, transcript=False, name=title)
    claude.clock = int(time.time()) - 7500
    claude.chat("3f2a91c4", LOST, project="/code/api", title=False)
    calls = [
        {"type": "tool_use", "name": name, "input": {"file_path": "export.py"}} for name in ("Read", "Edit")
    ]
    claude.record("3f2a91c4", "assistant", [{"type": "text", "text": REPLY}, *calls])
    installed.chatbak("tag", "add", "chat-4", "bug")
    installed.chatbak("snapshot")
    claude.delete("3f2a91c4")
    installed.chatbak("snapshot")


def main(picture: str = str(PROJECT / "docs/guides/extension.png"), theme: str = "Dark Modern") -> None:
    settings = {"workbench.colorTheme": theme, "workbench.secondarySideBar.defaultVisibility": "hidden"}
    with tempfile.TemporaryDirectory() as folder:
        installed, project = Installation(Path(folder).resolve(), settings), Path(folder, "shop").resolve()
        project.mkdir()
        make_history(installed, project)
        installed.chatbak("extension", "install", "--editor", "code-server")
        with installed.editor(project) as window:
            window.notification("is lost").wait_for()
            window.show_sidebar()
            window.rows(LOST).click()
            window.reader.get_by_text("Tool call: Edit").wait_for()
            window.widen_sidebar(80)
            window.page.screenshot(path=picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
