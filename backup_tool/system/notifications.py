"""Shows a desktop notification that is still there in the morning.

Each system's own program does it. The libraries for this are silent on macOS unless Python is a signed app.
The text reaches a script as an argument or a variable, never as a part of it.
"""

import html
import os

from backup_tool.system import programs
from backup_tool.system.machine import OsName, user_id
from backup_tool.system.plaintext import printable

_APPLE_SCRIPT = ("on run argv", 'display notification (item 1 of argv) with title "chatbak"', "end run")
# A reminder stays on the screen, provided that it has a button.
_TOAST = (
    '<toast scenario="reminder"><visual><binding template="ToastGeneric"><text>chatbak</text><text>{}</text>'
    '</binding></visual><actions><action activationType="system" arguments="dismiss" content=""/></actions>'
    "</toast>"
)
# Windows shows toasts only for an app in the Start menu, so this one is sent under PowerShell's id.
_SENDER = r"{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\WindowsPowerShell\v1.0\powershell.exe"
_POWERSHELL = (
    "$ErrorActionPreference = 'Stop'; "
    "$manager = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, "
    "ContentType = WindowsRuntime]; "
    "$toast = $manager::GetTemplateContent(0); $toast.LoadXml($env:CHATBAK_TOAST); "
    f"$manager::CreateToastNotifier('{_SENDER}').Show("
    "[Windows.UI.Notifications.ToastNotification]::new($toast))"
)


def notify(system: OsName, text: str) -> str | None:
    """Show a desktop notification. Return why that failed, or None."""
    if system == "macos":
        script = (word for line in _APPLE_SCRIPT for word in ("-e", line))
        return programs.run(["osascript", *script, "--", text], {})
    escaped = html.escape(printable(text), quote=False)  # both of the others read markup
    if system == "windows":
        command = ["powershell.exe", "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL]
        return programs.run(command, {"CHATBAK_TOAST": _TOAST.format(escaped)})
    bus = os.environ.get("DBUS_SESSION_BUS_ADDRESS", f"unix:path=/run/user/{user_id()}/bus")  # cron sets none
    # A critical one stays until it is clicked. notify-send takes a backslash for the start of an escape.
    command = ["notify-send", "--urgency=critical", "--", "chatbak", escaped.replace("\\", "\\\\")]
    return programs.run(command, {"DBUS_SESSION_BUS_ADDRESS": bus})
