"""The seccomp filter, which refuses or sends to a broker the system calls that Landlock does not cover."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from dataclasses import dataclass
from functools import cache
from tempfile import TemporaryFile

import pyseccomp
from pyseccomp import ERRNO, MASKED_EQ, NE, NOTIFY, Arg

# Each of these names a process in its first argument, where 0 is the caller.
TUNING = ("prlimit64", "sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler")
SIGNALLING = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_BROKERED = (
    *("socket", "connect", "setsid", "setpgid", "setpriority", "ioprio_set", "utimensat"),
    *("chmod", "fchmod", "fchmodat", "chown", "lchown", "fchown", "fchownat"),
)
_REFUSED = {
    # Programs take these answers to mean an older kernel or a simpler disk, and do without.
    errno.ENOSYS: ("clone3", "io_uring_setup", "memfd_create", "memfd_secret", "pidfd_send_signal"),
    errno.EOPNOTSUPP: (
        *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
    ),
    errno.EPERM: (
        # What is shared with the user's other processes, and outlives the call.
        *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl"),
        *("msgget", "msgsnd", "msgrcv", "msgctl", "mq_open", "mq_unlink", "add_key", "keyctl", "request_key"),
        *("bpf", "perf_event_open", "userfaultfd", "syslog", "setns", "unshare"),
        # Older forms of what the broker does, and the forms of 32-bit machines.
        *("utime", "utimes", "futimesat", "utimensat_time64", "chown32", "lchown32", "fchown32"),
    ),
}
# Calls from Linux 6.6 on, such as fchmodat2 and setxattrat, and those still to come. They have the same
# numbers on every architecture.
_NEWER = range(452, 512)
_INT = 0xFFFF_FFFF  # the kernel ignores the upper half of an int's register, so a rule must too
_SOCKET_TYPE = 0xF
_SETS_FILE_FLAGS = (0x40086602, 0x401C5820)  # FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR
_SETS_SIGNAL_OWNER = {"fcntl": (8, 15), "ioctl": (0x8901, 0x8902)}  # F_SETOWN(_EX), FIOSETOWN, SIOCSPGRP

# From linux/seccomp.h. The binding can neither pass a listener on nor hand a descriptor over.
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 1, 1 << 3, 1 << 5
_RECV, _SEND, _ID_VALID, _ADDFD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_CONTINUE, _SETFD, _ADDFD_AND_SEND = 1, 1, 2
_NOTIFICATION = struct.Struct("QIIiIQ6Q")

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    """The result of a call to libc. Raises OSError if the call failed."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@cache
def compiled(*, with_signals: bool) -> bytes:
    """The filter as BPF. `with_signals` is for a kernel whose Landlock lets signals out."""
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    denied = ERRNO(errno.EACCES)
    for name in _BROKERED:
        rules.add_rule(NOTIFY, name)
    for name in TUNING:
        rules.add_rule(NOTIFY, name, Arg(0, NE, 0))
    for number, names in _REFUSED.items():
        for name in names:
            rules.add_rule(ERRNO(number), name)
    for number in _NEWER:
        rules.add_rule(ERRNO(errno.ENOSYS), number)
    # As with `unshare`, a user namespace would give capabilities back. No filter can read clone3's flags.
    rules.add_rule(ERRNO(errno.EPERM), "clone", Arg(0, MASKED_EQ, os.CLONE_NEWUSER, os.CLONE_NEWUSER))
    for request in _SETS_FILE_FLAGS:
        rules.add_rule(denied, "ioctl", Arg(1, MASKED_EQ, _INT, request))
    # A datagram, and TCP's fast open, reach an address without `connect`.
    rules.add_rule(denied, "socketpair", Arg(0, NE, socket.AF_UNIX))
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        rules.add_rule(denied, "socketpair", Arg(1, MASKED_EQ, _SOCKET_TYPE, kind))
    for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        rules.add_rule(denied, name, Arg(flags, MASKED_EQ, socket.MSG_FASTOPEN, socket.MSG_FASTOPEN))
    if with_signals:
        _keep_signals_inside(rules)
    with TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()


def _keep_signals_inside(rules: pyseccomp.SyscallFilter) -> None:
    for name in SIGNALLING:
        rules.add_rule(NOTIFY, name)
    for name, requests in _SETS_SIGNAL_OWNER.items():
        for request in requests:
            rules.add_rule(ERRNO(errno.EPERM), name, Arg(1, MASKED_EQ, _INT, request))


def install(program: bytes) -> int:
    """Put this process under the filter, and return the descriptor on which its calls arrive."""
    code = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    number = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, "seccomp")
    return checked(libc.syscall(number, _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE_RECV, header))


@dataclass(frozen=True)
class Call:
    """A system call whose thread waits for an answer."""

    listener: int
    id: int
    thread: int
    name: str
    arguments: tuple[int, ...]

    @classmethod
    def receive(cls, listener: int) -> Call:
        data = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECV, data)
        call_id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(data)
        name = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, number).decode()
        return cls(listener, call_id, thread, name, tuple(arguments))

    def integer(self, index: int) -> int:
        """An argument of the type int."""
        return ctypes.c_int(self.arguments[index]).value

    def memory(self, index: int, size: int) -> bytes:
        """A copy of what an argument points to, which is shorter where the mapping ends."""
        with open(f"/proc/{self.thread}/mem", "rb", buffering=0) as memory:  # noqa: PTH123
            # Had the thread died, its id could be another's by now.
            fcntl.ioctl(self.listener, _ID_VALID, struct.pack("Q", self.id))
            return os.pread(memory.fileno(), size, self.arguments[index])

    def answer(self, error: int = 0) -> None:
        """End the call without the kernel making it."""
        fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, 0, -error, 0))

    def proceed(self) -> None:
        """Let the kernel make the call. Safe only if no pointer was judged, as its target can change."""
        fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, 0, 0, _CONTINUE))

    def answer_with(self, descriptor: int, flags: int) -> None:
        """End the call, with a copy of our descriptor as its result."""
        self._add(_ADDFD_AND_SEND, descriptor, 0, flags)

    def replace(self, theirs: int, descriptor: int, flags: int) -> None:
        """Put a copy of our descriptor in the place of one of the caller's."""
        self._add(_SETFD, descriptor, theirs, flags)

    def _add(self, how: int, ours: int, theirs: int, flags: int) -> None:
        fcntl.ioctl(
            self.listener, _ADDFD, struct.pack("QIIII", self.id, how, ours, theirs, flags & os.O_CLOEXEC)
        )
