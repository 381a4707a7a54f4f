"""What a user does in a window of VS Code."""

from urllib.parse import quote

from playwright.sync_api import expect

from tests.clients.code_server import PATIENCE

# A headless browser's page always has the focus, so this is how VS Code is told otherwise.
SET_FOCUS = """focused => {
  document.hasFocus = () => focused;
  document.dispatchEvent(new Event('visibilitychange'));
  window.dispatchEvent(new Event(focused ? 'focus' : 'blur'));
}"""


class Window:
    def __init__(self, page, address, project):
        expect.set_options(timeout=PATIENCE * 1000)
        self.page = page
        page.set_viewport_size({"width": 1100, "height": 680})
        page.goto(f"{address}/?folder={quote(str(project))}")
        self.status = page.locator('[id="chatbak.chatbak.status"]')
        self.field = page.locator(".quick-input-box input")
        self.dialog = page.locator(".monaco-dialog-box")
        self.reader = page.frame_locator("iframe.webview").frame_locator("#active-frame")
        self.status.wait_for()

    def command(self, name):
        self.page.locator(".command-center").click()
        self.field.fill(f">{name}")
        self.pick(name).click()

    def pick(self, text):
        return self.page.locator(".quick-input-list .monaco-list-row:visible", has_text=text).first

    def enter(self, title, text):
        self.page.locator(".quick-input-title", has_text=title).wait_for()
        self.field.fill(text)
        self.field.press("Enter")

    def show_sidebar(self):
        self.page.locator(".activitybar").get_by_role("tab", name="chatbak").click()

    def widen_sidebar(self, pixels):
        box, mouse = self.page.locator(".part.sidebar").bounding_box(), self.page.mouse
        mouse.move(box["x"] + box["width"], 400)
        mouse.down()
        mouse.move(box["x"] + box["width"] + pixels, 400)
        mouse.up()
        mouse.move(box["x"] + 50, 550)
        self.page.wait_for_timeout(3000)  # for the editor to lay itself out again

    def rows(self, text=None):
        return self.page.locator(".sidebar .monaco-list-row", has_text=text)

    def labels(self):
        return self.rows().locator(".label-name")

    def menu(self, target, item):
        target.click(button="right")
        entry = self.page.get_by_role("menuitem", name=item)
        entry.hover()
        self.page.wait_for_timeout(300)  # a menu ignores the mouse just after it opens
        entry.click()

    def notification(self, text):
        return self.page.locator(".notification-toast", has_text=text).first

    def press(self, place, button):
        place.get_by_role("button", name=button, exact=True).click()

    def refresh(self):
        self.command("chatbak: Refresh")

    def tidy(self):
        for name in ("Notifications: Clear All Notifications", "View: Close All Editors"):
            self.command(name)

    def set_focus(self, focused):
        self.page.evaluate(SET_FOCUS, focused)
        self.page.wait_for_timeout(1500)

    def say(self, text):
        """Send a message in the editor's chat, and return the place of the reply."""
        self.page.locator(".interactive-input-editor .monaco-editor").last.click()
        self.page.keyboard.insert_text(text)
        self.page.locator(".chat-execute-toolbar .action-item:not(.disabled) .codicon-arrow-up").last.click()
        return self.page.locator(".interactive-response.chat-most-recent-response")
