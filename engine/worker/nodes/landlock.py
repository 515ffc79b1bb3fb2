"""A program that confines itself with Landlock and seccomp, and then becomes the runner.

Landlock can only allow, so a path is closed by allowing everything beside it. It also keeps a process from tracing any
other outside its confinement, which closes that process's memory, environment and open files under /proc. The seccomp
filter refuses the kinds of socket that Landlock does not see. This runs as a file, with the standard library alone.
"""

import ctypes
import errno
import json
import os
import signal
import socket
import stat
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

NOT_STARTED = 127  # the status with which a shell says the same

# The versions of Landlock that brought each feature.
_MOVES_SINCE, _TRUNCATE_SINCE, PORTS_SINCE, _SCOPES_SINCE, _UNIX_SOCKETS_SINCE = 2, 3, 4, 6, 9

# From linux/landlock.h.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_RULE, _PORT_RULE = 1, 1, 2
_EXECUTE, _WRITE_FILE, _READ_FILE = 1, 2, 4
_MAKE_AND_REMOVE, _REFER, _TRUNCATE, _RESOLVE_UNIX = 0x1FF0, 1 << 13, 1 << 14, 1 << 16
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_CONNECT_TCP, _ABSTRACT_SOCKETS_AND_SIGNALS = 2, 3

# From linux/prctl.h, capability.h, seccomp.h, bpf_common.h and socket.h.
_SET_SECCOMP, _SET_NO_NEW_PRIVS, _FILTER_MODE, _CAPABILITIES_V3 = 22, 38, 2, 0x20080522
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x50000 | errno.EACCES
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_IO_URING_SETUP, _X32_CALLS, _FAST_OPEN, _NETLINK = 425, 1 << 30, 1 << 29, 16
_TCP_STAND_INS = 256  # SMC and Multipath TCP, which reach a TCP port unseen, have numbers from here on


class _Machine(NamedTuple):
    architecture: int
    socket: int
    sendto: int
    sendmsg: int
    sendmmsg: int


_MACHINES = {"x86_64": _Machine(0xC000003E, 41, 44, 46, 307), "aarch64": _Machine(0xC00000B7, 198, 206, 211, 269)}
_libc = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None


def _call(function: str, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def version() -> int:
    """Return the version of Landlock that can be used here, or 0."""
    if _libc and os.uname().machine in _MACHINES and sys.maxsize > 2**32:
        with suppress(OSError):
            return _call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    return 0


def _all_but(closed: Collection[str]) -> Iterator[str]:
    """Yield the fewest paths that hold everything except `closed`."""
    above = {str(folder) for path in closed for folder in Path(path).parents}
    waiting = ["/"]
    while waiting:
        path = waiting.pop()
        if path in closed:
            continue
        if path not in above:
            yield path
            continue
        with suppress(OSError):
            waiting += [os.path.join(path, name) for name in os.listdir(path)]


def _allow(ruleset: int, path: str, rights: int) -> None:
    """Allow access to a path. A link is allowed nothing of its own: what it points at decides."""
    with suppress(OSError):  # it has gone, or this user cannot reach it
        handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            rights &= ~0 if stat.S_ISDIR(os.fstat(handle).st_mode) else _FOR_FILES
            _call("syscall", _ADD_RULE, ruleset, _PATH_RULE, struct.pack("=Qi", rights, handle), 0)
        finally:
            os.close(handle)


def _restrict(abi: int, hidden: list[str], read_only: list[str], own: list[str], ports: list[int]) -> None:
    def since(first: int, bits: int) -> int:
        return bits if abi >= first else 0

    read = _EXECUTE | _READ_FILE
    write = _WRITE_FILE | _MAKE_AND_REMOVE | since(_MOVES_SINCE, _REFER) | since(_TRUNCATE_SINCE, _TRUNCATE)
    files = read | write | since(_UNIX_SOCKETS_SINCE, _RESOLVE_UNIX)
    network = since(PORTS_SINCE, _CONNECT_TCP) if ports else 0
    handled = struct.pack("=QQQ", files, network, since(_SCOPES_SINCE, _ABSTRACT_SOCKETS_AND_SIGNALS))
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    for path in _all_but(set(hidden)):
        _allow(ruleset, path, read)
    for path in _all_but({*hidden, *read_only}):
        _allow(ruleset, path, write)
    for path in own:
        _allow(ruleset, path, read | write)
    for port in set(range(2**16)).difference(ports) if network else ():
        _call("syscall", _ADD_RULE, ruleset, _PORT_RULE, struct.pack("=QQ", network, port), 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _filter_sockets(abi: int) -> None:
    def step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
        return struct.pack("=HBBI", code, if_true, if_false, value)

    def argument(place: int) -> bytes:
        return step(_LOAD, _ARGUMENTS_AT + 8 * place)

    def refuse(test: int, value: int) -> list[bytes]:
        return [step(test, value, 0, 1), step(_RETURN, _REFUSE)]

    def allow(value: int) -> list[bytes]:
        return [step(_IF_EQUAL, value, 0, 1), step(_RETURN, _ALLOW)]

    def on_call(number: int, *steps: bytes, otherwise: int = _ALLOW) -> list[bytes]:
        return [step(_IF_EQUAL, number, 0, len(steps) + 1), *steps, step(_RETURN, otherwise)]

    machine = _MACHINES[os.uname().machine]
    families = [socket.AF_INET, socket.AF_INET6, _NETLINK, *([socket.AF_UNIX] if abi >= _UNIX_SOCKETS_SINCE else [])]
    known_families = [argument(0), *(each for family in families for each in allow(family))]
    steps = [step(_LOAD, _ARCHITECTURE_AT), step(_IF_EQUAL, machine.architecture, 1, 0), step(_RETURN, _REFUSE)]
    steps += [step(_LOAD, _NUMBER_AT), *refuse(_IF_AT_LEAST, _X32_CALLS), *refuse(_IF_EQUAL, _IO_URING_SETUP)]
    plain_protocols = [argument(2), *refuse(_IF_AT_LEAST, _TCP_STAND_INS)]
    steps += on_call(machine.socket, *plain_protocols, *known_families, otherwise=_REFUSE)
    for number, flags in ((machine.sendto, 3), (machine.sendmsg, 2), (machine.sendmmsg, 3)):
        steps += on_call(number, argument(flags), *refuse(_IF_ANY_BIT, _FAST_OPEN))
    steps.append(step(_RETURN, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(steps))
    _call("prctl", _SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)


def confine(abi: int, hidden: list[str], read_only: list[str], own: list[str], ports: list[int]) -> None:
    """Confine this process and all that it starts, for good. Even root is left with no capability."""
    _call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _restrict(abi, hidden, read_only, own, ports)
    _filter_sockets(abi)
    _call("capset", struct.pack("=Ii", _CAPABILITIES_V3, 0), bytes(24))


def main(rules: str, *command: str) -> None:
    try:
        confine(**json.loads(Path(rules).read_text()))
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a program would inherit that
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]} could not be started in its confinement: {error.strerror}.", file=sys.stderr)
        sys.exit(NOT_STARTED)


if __name__ == "__main__":
    main(*sys.argv[1:])
