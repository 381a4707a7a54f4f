"""A chat's `.jsonl` file: its whole state, and then the changes to it.

From time to time VS Code compacts the file to one line. That is no loss, but it erases the record of edits
and retries, which then look like one.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO

from backup_tool.system import jsonl, jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import list_at, objects_at, text_at
from backup_tool.toolkit.unread import is_real_content, prose_in, prose_in_lists

_WHOLE, _SET, _PUSH, _REMOVE = range(4)
_MOST_STAND_INS = 10_000


class ChangeLog:
    """Replays a log. It holds that one chat in memory."""

    def __init__(self) -> None:
        self.state: Json = {}
        self.bad_lines = 0
        """VS Code opens no chat that has a bad line, even if that is the last and only half written."""
        self.lacks_first_line = False
        """If so, `state` is what the later lines add up to, with a stand-in for each request they lack."""
        self._stand_ins = 0
        self.ever_asked: set[str] = set()
        """The ids of all requests, including those that an edit or a retry has dropped."""

    @property
    def has_unread_content(self) -> bool:
        """Whether there is text in requests of an unknown shape, or in a list that has taken their place."""
        if requests := objects_at(self.state, "requests"):
            return is_real_content(prose_in([request for request in requests if "message" not in request]))
        return is_real_content(prose_in_lists(self.state | {"pendingRequests": None}))

    def replay(self, stream: BinaryIO) -> Iterator[bytes]:
        """Apply the lines, and yield each one that could be applied."""
        for line in filter(bytes.strip, jsonl.lines(stream)):
            had_state, stand_ins = bool(self.state), self._stand_ins
            try:
                self._apply(jsontext.parse_object(line) or {})
            except (LookupError, TypeError, ValueError, AttributeError):
                self.bad_lines += 1
                # Room that was made for a bad line would send later changes to the wrong requests.
                if self._stand_ins > stand_ins:
                    del self.state["requests"][stand_ins : self._stand_ins]
                    self._stand_ins = stand_ins
                if not had_state:
                    self.state, self.lacks_first_line = {}, False
            else:
                yield line.removesuffix(b"\n") + b"\n"
        if self._stand_ins:
            requests = objects_at(self.state, "requests")
            self.state["requests"] = [
                each for each in requests if each.get("message") or each.get("response")
            ]

    def _apply(self, change: Json) -> None:
        kind = change["kind"]
        if kind == _WHOLE:
            self._replace_requests(objects_at(change["v"], "requests"))
            self.state = {**change["v"]}
            return
        *way, last = change["k"]
        if not self.state:
            self.state, self.lacks_first_line = {"requests": []}, True
        if self.lacks_first_line:
            self._make_room_for(change)
        if change["k"] == ["requests"] and kind != _PUSH:
            self._replace_requests(objects_at(change, "v"))
        elif way in ([], ["requests"]) or last == "requestId":
            self._note_requests()
        holder: Any = self.state
        for step in way:
            holder = holder[step]
        if kind == _SET and isinstance(holder, list) and last == len(holder):
            holder.append(change.get("v"))
        elif kind == _SET:
            holder[last] = change.get("v")
        elif kind == _PUSH:
            items = (holder.get(last) if isinstance(holder, dict) else holder[last]) or []
            holder[last] = items[: change.get("i")] + list_at(change, "v")
        elif kind == _REMOVE and isinstance(holder, dict):
            holder.pop(last, None)
        elif kind == _REMOVE:
            holder[last] = None
        else:
            raise LookupError("an unknown kind of change")

    def _make_room_for(self, change: Json) -> None:
        """Add stand-ins for the requests of the first line, as far as a change shows that it had any."""
        match change["k"], change.get("i"):
            case ["requests", int(position), *_], _:
                length = position + 1
            case ["requests"], int(length):
                pass
            case _:
                return
        while len(self.state["requests"]) < min(length, _MOST_STAND_INS):
            stand_in = {"requestId": f"request_lost_{self._stand_ins}", "message": ""}
            self.state["requests"].insert(self._stand_ins, stand_in)
            self._stand_ins += 1

    def _note_requests(self) -> None:
        self.ever_asked |= _ids_of(objects_at(self.state, "requests"))

    def _replace_requests(self, requests: list[Json]) -> None:
        self._note_requests()
        # An edit only cuts the list. A new list that has none of its requests is a loss.
        if (current := _ids_of(objects_at(self.state, "requests"))).isdisjoint(_ids_of(requests)):
            self.ever_asked -= current


def as_log(state: Json) -> bytes:
    """Return a log of one line, as VS Code writes when it compacts one."""
    return jsontext.dumps({"kind": _WHOLE, "v": state}) + b"\n"


def setting(value: Any, *path: str | int) -> Json:
    """Return the change that sets the value at a path."""
    return {"kind": _SET, "k": list(path), "v": value}


def _ids_of(requests: list[Json]) -> set[str]:
    return {text_at(request, "requestId") for request in requests}
