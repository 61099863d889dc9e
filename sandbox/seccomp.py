"""Linux's seccomp with user notification: chosen system calls wait until this process answers."""

import errno
import fcntl
import os
import platform
import socket
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Final, NamedTuple

X86_64: Final = 0xC000003E
I386: Final = 0x40000003
AARCH64: Final = 0xC00000B7

_SECCOMP_CALL: Final = {"x86_64": 317, "aarch64": 277}
_SET_MODE_FILTER: Final = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 0x4, 0x8, 0x20
_PR_SET_NO_NEW_PRIVS: Final = 38
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ABI_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _NOTIFY, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_PRETEND: Final = 0x50000
_IO_URING_SETUP: Final = 425
"""The call that makes an io_uring. A ring passes no filter, and programs do without one."""
_PRCTL: Final = {X86_64: 157, I386: 172, AARCH64: 167}
_SET_DUMPABLE: Final = 4
"""The prctl by which a program could keep the watcher out. It only seems to succeed."""
_SOCKET: Final = {X86_64: 41, AARCH64: 198}
_NO_NETWORK: Final = 0x50000 | errno.ENETUNREACH
_X32: Final = 0x40000000

_INSTRUCTION: Final = struct.Struct("HBBI")
_NOTIFICATION: Final = struct.Struct("QIIiIQ6Q")
_RESPONSE: Final = struct.Struct("QqiI")


class FlagTest(NamedTuple):
    """A condition on a system call: it waits only if one of `bits` is set in `argument`."""

    argument: int
    bits: int


class WaitingSyscall(NamedTuple):
    id: int
    pid: int
    call: tuple[int, int]
    """The ABI, and the call's number in it."""
    arguments: list[int]


class Listener:
    def __init__(self, program: bytes) -> None:
        """Filter the calling thread, for good, and whatever it starts. OSError if it cannot be."""
        try:  # With this newer flag, a signal does not interrupt a call that waits.
            descriptor = _install(program, _NEW_LISTENER | _WAIT_KILLABLE_RECV)
        except OSError:
            descriptor = _install(program, _NEW_LISTENER)
        self._descriptor: int = descriptor
        with suppress(OSError):  # It only makes the way there and back quicker.
            fcntl.ioctl(descriptor, _SET_FLAGS, _SYNC_WAKE_UP)

    def fileno(self) -> int:
        return self._descriptor

    def receive(self) -> WaitingSyscall | None:
        """The next system call that waits, unless its process has been killed meanwhile."""
        data = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self._descriptor, _RECEIVE, data)
        except (FileNotFoundError, InterruptedError):
            return None
        key, pid, _, number, abi, _, *arguments = _NOTIFICATION.unpack(data)
        return WaitingSyscall(key, pid, (abi, number), arguments)

    def answer(self, notification: WaitingSyscall, error: int = 0) -> None:
        """Let the call go on, or make it fail with an error number."""
        response = _RESPONSE.pack(notification.id, 0, -error, 0 if error else _CONTINUE)
        with suppress(FileNotFoundError):
            fcntl.ioctl(self._descriptor, _SEND, response)

    def close(self) -> None:
        os.close(self._descriptor)


def forbid_network() -> None:
    """Leave the calling thread, and whatever it starts, no sockets but Unix ones."""
    try:
        _install(_by_abi({abi: _only_unix_sockets(number) for abi, number in _SOCKET.items()}), 0)
    except OSError as error:
        why = f"local_only cannot be enforced with no sandbox and no seccomp ({error.strerror})"
        raise OSError(why) from error


def _install(program: bytes, flags: int) -> int:
    import ctypes

    libc, code = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(program)
    if platform.system() != "Linux" or platform.machine() not in _SECCOMP_CALL:
        raise OSError(errno.ENOSYS, "it takes Linux on x86-64 or ARM64")
    filters = struct.pack("HP", len(program) // _INSTRUCTION.size, ctypes.addressof(code))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    call = _SECCOMP_CALL[platform.machine()], _SET_MODE_FILTER, flags | _SPEC_ALLOW
    if (result := libc.syscall(*map(ctypes.c_long, call), filters)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def program_for(calls: Mapping[tuple[int, int], FlagTest | None]) -> bytes:
    """A filter that stops at these calls, and lets no call of another ABI through."""
    own = {abi: {n: test for (each, n), test in calls.items() if each == abi} for abi, _ in calls}
    return _by_abi({abi: _rules(tests, _PRCTL[abi]) for abi, tests in own.items()})


def _by_abi(rules: Mapping[int, Iterator[bytes]]) -> bytes:
    code = b""
    for abi, steps in rules.items():
        then = b"".join(steps)
        code += _op(_LOAD, _ABI_AT) + _op(_IF_EQUAL, abi, 0, len(then) // _INSTRUCTION.size) + then
    return code + _op(_RETURN, _NO_SUCH_CALL)


def _only_unix_sockets(socket_call: int) -> Iterator[bytes]:
    yield _op(_LOAD, _NUMBER_AT) + _op(_IF_AT_LEAST, _X32, 5) + _op(_IF_EQUAL, _IO_URING_SETUP, 4)
    yield _op(_IF_EQUAL, socket_call, 0, 2) + _op(_LOAD, _ARGUMENTS_AT)
    yield _op(_IF_EQUAL, socket.AF_UNIX, 0, 1) + _op(_RETURN, _ALLOW) + _op(_RETURN, _NO_NETWORK)


def _rules(calls: Mapping[int, FlagTest | None], prctl: int) -> Iterator[bytes]:
    yield _op(_LOAD, _NUMBER_AT)
    yield _op(_IF_AT_LEAST, _X32, 0, 1) + _op(_RETURN, _NO_SUCH_CALL)
    yield _op(_IF_EQUAL, _IO_URING_SETUP, 0, 1) + _op(_RETURN, _NO_SUCH_CALL)
    for number, only in calls.items():
        then = _op(_RETURN, _NOTIFY)
        if only:
            test = _op(_LOAD, _ARGUMENTS_AT + 8 * only.argument) + _op(_IF_ANY_BIT, only.bits, 0, 1)
            then = test + then + _op(_RETURN, _ALLOW)
        yield _op(_IF_EQUAL, number, 0, len(then) // _INSTRUCTION.size) + then
    yield _op(_IF_EQUAL, prctl, 0, 5)
    yield _op(_LOAD, _ARGUMENTS_AT) + _op(_IF_EQUAL, _SET_DUMPABLE, 0, 3)
    yield _op(_LOAD, _ARGUMENTS_AT + 8) + _op(_IF_EQUAL, 0, 0, 1) + _op(_RETURN, _PRETEND)
    yield _op(_RETURN, _ALLOW)


def _op(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return _INSTRUCTION.pack(code, skip_if_true, skip_if_false, value)
