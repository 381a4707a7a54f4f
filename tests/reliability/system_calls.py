"""Stops a command at each system call that changes a file, and lets a test decide what happens.

The kernel does the stopping (seccomp's user notification), so no write can slip by: not SQLite's, not a
buffered file's, not a worker thread's. The command runs in a fork of the test, with nothing patched.
"""

import ctypes
import os
import pickle
import platform
import select
import signal
import socket
import struct
import sys
import traceback
import warnings
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

# By number on x86-64: the kind of call, and which of its arguments name files. A pair is a folder's
# descriptor and a path; None stands for whichever of the two the call does not take.
_OPENAT, _SECCOMP = 257, 317
_CALLS = {
    _OPENAT: ("create", [(0, 1)]),
    **dict.fromkeys((1, 18, 20, 40, 77, 285, 296, 328), ("write", [(0, None)])),  # sendfile and ftruncate too
    326: ("write", [(2, None)]),  # copy_file_range
    **dict.fromkeys((74, 75), ("fsync", [(0, None)])),
    82: ("rename", [(None, 0), (None, 1)]),
    **dict.fromkeys((264, 316), ("rename", [(0, 1), (2, 3)])),
    **dict.fromkeys((84, 87), ("unlink", [(None, 0)])),
    263: ("unlink", [(0, 1)]),
    83: ("mkdir", [(None, 0)]),
    258: ("mkdir", [(0, 1)]),
}
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_RECEIVE, _ANSWER = 0xC0502100, 0xC0182101
_NO_NEW_PRIVILEGES, _SET_FILTER, _WITH_LISTENER, _GO_ON = 38, 1, 8, 1
_PATIENCE_SECONDS = 120

needs_seccomp = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)


@dataclass(frozen=True)
class Call:
    kind: str
    paths: tuple[Path, ...]
    pid: int

    def __str__(self):
        return " ".join([self.kind, *("/".join(path.parts[-2:]) for path in self.paths)])


class Fork:
    """Runs `work(channel)` in a copy of this process."""

    def __init__(self, work):
        self.channel, theirs = socket.socketpair()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # xdist has a thread
            self.pid = os.fork()
        if not self.pid:
            try:
                sys.dont_write_bytecode = True
                signal.signal(signal.SIGINT, signal.default_int_handler)
                signal.siginterrupt(signal.SIGINT, False)  # as a real write to a file is not cut short
                result = work(theirs)
            except BaseException:
                result = AssertionError(traceback.format_exc())
            try:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                theirs.sendall(pickle.dumps(result))
            finally:
                os._exit(0)
        theirs.close()

    def result(self):
        """What `work` returned, or None if it was killed."""
        with self.channel, self.channel.makefile("rb") as stream:
            data = stream.read()
        os.waitpid(self.pid, 0)
        result = pickle.loads(data) if data else None
        if isinstance(result, AssertionError):
            raise result
        return result


def supervise(work, decide):
    """`decide(call)` comes before each call. It returns an errno to fail it with, or None to let it go on."""

    def watched(channel):
        listener = _install_filter()
        socket.send_fds(channel, [b"."], [listener])
        os.close(listener)
        return work()

    fork = Fork(watched)
    [listener] = socket.recv_fds(fork.channel, 1, 1)[1]
    with _killed_on_failure(fork):
        try:
            while fork.channel not in _readable(listener, fork.channel):
                _answer(listener, fork.pid, decide)
        finally:
            os.close(listener)
    return fork.result()


@contextmanager
def _killed_on_failure(fork):
    try:
        yield
    except BaseException:
        os.kill(fork.pid, signal.SIGKILL)
        fork.result()
        raise


def _readable(*sources):
    ready = select.select(sources, [], [], _PATIENCE_SECONDS)[0]
    assert ready, "the command hangs"
    return ready


def _answer(listener, pid, decide):
    import fcntl

    request = bytearray(80)
    try:
        fcntl.ioctl(listener, _RECEIVE, request)
        ticket, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request)
        kind, places = _CALLS[number]
        paths = tuple(_path(thread, *(i if i is None else arguments[i] for i in place)) for place in places)
    except (FileNotFoundError, ProcessLookupError):  # a signal came first
        return
    is_file = paths[0].is_absolute() and not (paths[0].is_char_device() or paths[0].is_fifo())
    error = decide(Call(kind, paths, pid)) if is_file else None
    with suppress(FileNotFoundError):
        fcntl.ioctl(listener, _ANSWER, struct.pack("QqiI", ticket, 0, -(error or 0), 0 if error else _GO_ON))


def _path(thread, descriptor, address):
    is_open = descriptor is not None and ctypes.c_int(descriptor).value >= 0
    start = Path(os.readlink(f"/proc/{thread}/{f'fd/{descriptor}' if is_open else 'cwd'}"))
    if address is None:
        return start
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return start / os.fsdecode(os.pread(memory.fileno(), 4096, address).partition(b"\0")[0])


def _install_filter():
    others = [number for number in _CALLS if number != _OPENAT]
    program = [  # (operation, how many to skip if so, if not, operand)
        (_LOAD, 0, 0, 0),  # the call's number
        *((_IF_EQUAL, len(others) - place + 2, 0, number) for place, number in enumerate(others)),
        (_IF_EQUAL, 0, 3, _OPENAT),
        (_LOAD, 0, 0, 32),  # its flags
        (_IF_ANY_BIT, 0, 1, os.O_CREAT),
        (_RETURN, 0, 0, _NOTIFY),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    call_libc("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    return call_libc("syscall", _SECCOMP, _SET_FILTER, _WITH_LISTENER, described)


def call_libc(name, *arguments):
    result = getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result
