"""pyrage rewraps or drops what is raised beneath it. Callers must still get the error, or a whole file."""

import errno
import io
import os
import random
import signal
import sys
from itertools import count

import pytest

from backup_tool.errors import WrongPassphrase
from backup_tool.system import age, durable

PLAIN = random.Random(0).randbytes(200_000)


@pytest.fixture(params=["encrypt", "decrypt"])
def job(request, tmp_path):
    """An input, and the function that converts a stream of it and returns the size of the result."""
    key, target = age.new_secret_key(), tmp_path / "target"

    def encrypt(source):
        with durable.NewFile(target) as file:
            age.encrypt_stream(source, file, age.public_key_of(key))
        return file.size

    def decrypt(source):
        with durable.NewFile(target) as file:
            age.decrypt_stream(source, file, [key])
        return file.size

    if request.param == "encrypt":
        return PLAIN, encrypt
    encrypt(io.BytesIO(PLAIN))
    return target.read_bytes(), decrypt


def test_ctrl_c_on_entering_any_write_is_an_interruption(job, tmp_path):
    """A signal that comes while Rust runs is raised on entering the next function, ahead of any `try`."""
    data, convert = job
    handler = signal.getsignal(signal.SIGINT)
    for moment in count():
        writes = 0

        def watch(frame, event, _, moment=moment):
            nonlocal writes
            if event == "call" and frame.f_code.co_name == "write" and frame.f_globals is vars(age):
                writes += 1
                if writes == moment + 1:
                    signal.raise_signal(signal.SIGINT)

        sys.setprofile(watch)
        try:
            size = convert(io.BytesIO(data))
        except KeyboardInterrupt:
            assert not (tmp_path / "target").exists()
            continue
        finally:
            sys.setprofile(None)
            assert signal.getsignal(signal.SIGINT) is handler
        assert 0 < writes <= moment, "the signal was lost"
        assert size >= len(PLAIN)
        return


@pytest.mark.parametrize("readable", [0, 100, 100_000])
def test_a_failed_read_is_not_blamed_on_the_key(job, readable):
    data, convert = job

    class FailingDisk(io.BytesIO):
        def read(self, size):
            if self.tell() >= readable:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return super().read(min(size, readable - self.tell()))

    with pytest.raises(OSError, match=os.strerror(errno.EIO)) as caught:
        convert(FailingDisk(data))
    assert caught.value.errno == errno.EIO


def test_a_passphrase_that_is_too_costly_to_try_here_is_not_called_wrong():
    salt, key = "A" * 22, "A" * 43
    locked = f"age-encryption.org/v1\n-> scrypt {salt} 40\n{key}\n--- {key}\n".encode() + bytes(32)
    with pytest.raises(WrongPassphrase, match="was not tried"):
        age.decrypt(locked, "the right one")
