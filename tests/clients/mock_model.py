"""A scripted stand-in for the APIs of Anthropic, OpenAI and Gemini, on loopback.

A marker in the newest prompt chooses the reply: [shell], [big] and [wide] run a command that prints a
little, many lines or long lines, [write] writes a file, [agent] starts a subagent, and [recall] searches
through chatbak's MCP server. [busy] makes the first try fail. With [flaky] the first try breaks off in mid-
reply, and with [slow] the reply halts halfway until the test lets it go on; both only in OpenAI's chat API.
[pause] runs a command that makes the file `paused` and waits for `go-on`. Anything else gets
"Mock reply to: ...".
"""

import json
import re
import threading
import uuid
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

Json = dict[str, Any]
CHILD_PROMPT = "Child task: count the files"
SUMMARY = "Mock summary of the chat so far."
# Text that a client adds by itself in the user's role.
INJECTED = re.compile(r"\s*(<[a-z][\w -]*[ >]|# AGENTS\.md|Caveat:|# task_progress|\[TASK RESUM|\[attempt_)")
DATE = re.compile("<current_datetime>.*?</current_datetime>")  # Copilot CLI puts it before each prompt
WRAPPED = re.compile(
    r"(?s)(?:^<user_input[^>]*>|^<task>|<user_message>|^<attempt_completion><result>|^<USER_REQUEST>)(.*?)</"
)
"""Cline and Antigravity put tags around what was said."""
XML_RESULT = re.compile(r"\[execute_command for .*\] Result:|Command executed")


class Turn(NamedTuple):
    role: str  # "user", "assistant" or "tool"
    text: str


class Call(NamedTuple):
    name: str
    args: Json
    namespace: str | None = None


def turns(body: Json) -> list[Turn]:
    """The conversation in a request of any of the APIs, less injected context."""
    found = []
    for item in body.get("messages") or body.get("input") or body.get("contents") or []:
        role = "assistant" if item.get("role") == "model" else item.get("role")
        if role == "tool" or item.get("type", "").endswith("call_output"):
            found.append(Turn("tool", json.dumps(item.get("output", item.get("content")))))
            continue
        if item.get("type") == "agent_message":
            role = "user"
        parts = item.get("content") or item.get("parts") or []
        for part in [{"text": parts}] if isinstance(parts, str) else parts:
            text = DATE.sub("", part.get("text") or "").strip()
            if wrapped := WRAPPED.search(text):
                text = wrapped[1].strip()
            if text.startswith("<execute_command>"):
                continue
            if part.get("type") == "tool_result" or "functionResponse" in part or XML_RESULT.match(text):
                found.append(Turn("tool", json.dumps(part)))
            elif text and (role == "assistant" or (role == "user" and not INJECTED.match(text))):
                found.append(Turn(role, text))
    return found


def offered(body: Json) -> dict[str, str | None]:
    """Tool name -> namespace, for the tools that the request offers."""
    tools = list(body.get("tools") or [])
    for item in body.get("input") or []:
        tools += item.get("tools") or []
    names: dict[str, str | None] = {}
    for tool in tools:
        inner = tool.get("tools") or tool.get("functionDeclarations")
        for one in inner or [tool.get("function", tool)]:
            names[one.get("name", "")] = tool.get("name") if inner else None
    return names


def scripted_call(prompt: str, tools: dict[str, str | None]) -> Call | None:
    command = "seq 1 12000" if "[big]" in prompt else "echo hello from the tool"
    if "[wide]" in prompt:
        command = "printf '%01000d\\n' $(seq 45)"
    if "[pause]" in prompt:
        command = "touch paused; until test -e go-on; do sleep 0.1; done"
    note = f"Written for: {prompt}\n"
    child = {"description": "Count files", "prompt": CHILD_PROMPT}
    shell: dict[str, Json] = {
        "Bash": {"command": command, "description": "Print some text"},
        "bash": {"command": command, "description": "Print some text"},
        "shell": {"command": command},
        "run_shell_command": {"command": command},
        "exec_command": {"cmd": command, "login": False},
        "run_commands": {"commands": [command]},
        "run_command": {"CommandLine": command, "Cwd": "/", "WaitMsBeforeAsync": 9000}
        | dict.fromkeys(("toolSummary", "toolAction"), "Print some text"),
        "terminal": {"command": command, "cd": "."},
    }
    script: dict[str, dict[str, Json]] = {
        "[shell]": shell,
        "[big]": shell,
        "[wide]": shell,
        "[pause]": shell,
        "[write]": {
            "Write": {"file_path": "notes.txt", "content": note},
        },
        "[recall]": {"mcp__chatbak__search_chats": {"query": "purple teapot"}},
        "[agent]": {
            "Agent": {**child, "subagent_type": "general-purpose", "run_in_background": False},
            "agent": {**child, "subagent_type": "general-purpose", "run_in_background": False},
            "task": {**child, "subagent_type": "general", "agent_type": "task", "name": "counter"},
            "subagent": {**child, "agent": "general"},
            "invoke_agent": {"agent_name": "generalist", "prompt": CHILD_PROMPT},
            "spawn_agent": {"message": CHILD_PROMPT},
        },
    }
    for marker, choices in script.items():
        for name, args in choices.items():
            if marker in prompt and name in tools:
                return Call(name, args, tools[name])
    return None


def decide(body: Json) -> str | Call:
    history = turns(body)
    prompts = [i for i, turn in enumerate(history) if turn.role == "user"]
    prompt = history[prompts[-1]].text if prompts else ""
    if "## Objective" in prompt:  # OpenCode 2 takes only a summary that follows its template
        return f"## Objective\n- {SUMMARY}"
    if prompt.startswith("Generate a concise 3-7 word title"):  # Zed asks for a title
        return history[0].text
    if len(prompt) > 200 and re.search(r"summary|state_snapshot", prompt, re.I):
        return SUMMARY
    if '"title"' in json.dumps([body.get("output_config"), body.get("text")]):
        return json.dumps({"title": "Mock title"})
    line = prompt.partition("\n")[0][:120]
    has_result = prompts and any(turn.role == "tool" for turn in history[prompts[-1] :])
    reply = f"Mock reply {'after tool' if has_result else 'to'}: {line}"
    if "<attempt_completion>" in json.dumps(body.get("messages", [])[:1]):
        return as_xml(None if has_result else scripted_call(prompt, {"shell": None}), reply)
    return reply if has_result else scripted_call(prompt, offered(body)) or reply


def as_xml(call: Call | None, reply: str) -> str:
    """Cline 2 takes tool calls as tags in the text, and goes on until the reply is one."""
    if call is None:
        return f"<attempt_completion><result>{reply}</result></attempt_completion>"
    arguments = f"<command>{call.args['command']}</command><requires_approval>false</requires_approval>"
    return f"<execute_command>{arguments}</execute_command>"


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def anthropic_message(body: Json, reply: str | Call) -> Json:
    if isinstance(reply, Call):
        block = {"type": "tool_use", "id": new_id("toolu"), "name": reply.name, "input": reply.args}
    else:
        block = {"type": "text", "text": reply}
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": body.get("model"),
        "content": [block],
        "stop_reason": "tool_use" if isinstance(reply, Call) else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 100, "output_tokens": 10},
    }


def anthropic_events(body: Json, reply: str | Call) -> Iterator[Json]:
    message = anthropic_message(body, reply)
    block = message["content"][0]
    if isinstance(reply, Call):
        start = {**block, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.args)}
    else:
        start, delta = {**block, "text": ""}, {"type": "text_delta", "text": reply}
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    yield {"type": "content_block_start", "index": 0, "content_block": start}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}}
    yield {"type": "message_stop"}


def responses_events(body: Json, reply: str | Call) -> Iterator[Json]:
    item: Json
    if isinstance(reply, Call):
        item = {"type": "function_call", "id": new_id("fc"), "call_id": new_id("call")}
        item |= {"name": reply.name, "arguments": json.dumps(reply.args)}
        item |= {"namespace": reply.namespace} if reply.namespace else {}
    else:
        item = {"type": "message", "id": new_id("msg"), "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": reply, "annotations": []}]
    response = {"id": new_id("resp"), "model": body.get("model")}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.added", "output_index": 0, "item": item}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": {**response, "output": [item], "usage": usage}}


def completion_events(body: Json, reply: str | Call) -> Iterator[Json]:
    delta: Json = {"role": "assistant", "content": reply}
    if isinstance(reply, Call):
        function = {"name": reply.name, "arguments": json.dumps(reply.args)}
        call = {"index": 0, "id": new_id("call"), "type": "function", "function": function}
        delta = {"role": "assistant", "tool_calls": [call]}
    head = {"id": new_id("chatcmpl"), "object": "chat.completion.chunk", "model": body.get("model")}
    finish = "tool_calls" if isinstance(reply, Call) else "stop"
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}


def gemini_events(body: Json, reply: str | Call) -> Iterator[Json]:
    part: Json = {"text": reply}
    if isinstance(reply, Call):
        part = {"functionCall": {"name": reply.name, "args": reply.args}}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    yield {"candidates": [candidate], "usageMetadata": usage}


EVENTS = {
    "messages": anthropic_events,
    "responses": responses_events,
    "completions": completion_events,
    "generateContent": gemini_events,
    "streamGenerateContent": gemini_events,
}


class MockServer(ThreadingHTTPServer):
    def __init__(self, port):
        super().__init__(("127.0.0.1", port), Handler)
        self.conversations, self.last_request = [], ""
        self.halted, self.go_on = threading.Event(), threading.Event()

    def turns_before(self, prompt: str) -> list[Turn]:
        """Return the history that came with a prompt. Side requests, as for a title, have less of it."""
        asked = [sent for sent in self.conversations if sent and sent[-1].text.startswith(prompt)]
        return max(asked, key=len)[:-1]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, text, kind="application/json", status=200):
        data = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def send_in_halves(self, body, *, breaks_off):
        first = next(completion_events(body, "The first half of a reply that takes its time. "))
        start = f"data: {json.dumps(first)}\n\n".encode()
        rest = "".join(f"data: {json.dumps(event)}\n\n" for event in completion_events(body, "The rest."))
        end = f"{rest}data: [DONE]\n\n".encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(start) + len(end)))
        self.end_headers()
        self.wfile.write(start)
        self.server.halted.set()
        self.server.go_on.wait(60)
        if not breaks_off:
            self.wfile.write(end)

    def do_GET(self):
        self.send("{}", status=404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or b"{}")
        endpoint = re.split("[/:]", self.path.partition("?")[0])[-1]
        events = EVENTS.get(endpoint)
        if events is None:
            self.send('{"input_tokens": 100, "totalTokens": 100}', status=200 if "count" in endpoint else 404)
            return
        self.server.conversations.append(turns(body))
        self.server.last_request = json.dumps(body)
        prompt = "".join(turn.text for turn in turns(body)[-1:] if turn.role == "user")
        is_first_try = self.server.conversations.count(turns(body)) == 1
        is_disturbed = "[slow]" in prompt or ("[flaky]" in prompt and is_first_try)
        if "[busy]" in prompt and is_first_try:
            self.send('{"error": {"message": "Overloaded"}}', status=503)
        elif endpoint == "completions" and is_disturbed and body.get("tools"):
            self.send_in_halves(body, breaks_off="[flaky]" in prompt)
        elif endpoint == "messages" and not body.get("stream"):
            self.send(json.dumps(anthropic_message(body, decide(body))))
        elif endpoint == "generateContent":
            self.send(json.dumps(next(events(body, decide(body)))))
        else:
            stream = "".join(
                (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
                for event in events(body, decide(body))
            )
            self.send(stream + "data: [DONE]\n\n" * (endpoint == "completions"), "text/event-stream")
