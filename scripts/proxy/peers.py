"""Who is at the other end of a connection, and which processes may still make one."""

import asyncio
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil

from scripts.launch.agents import AGENTS

# From sock_diag(7): ask the kernel about one TCP socket, which is far quicker than reading /proc/net/tcp.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST, _ANY = 4, 20, 1, 0xFFFFFFFF
_UID_AND_INODE_AT = 80


class Peer:
    def __init__(self, writer: asyncio.StreamWriter, user: str) -> None:
        self.user = user  # in the proxy's URL
        self._theirs, self._ours = writer.get_extra_info("peername"), writer.get_extra_info("sockname")

    @property
    def uid(self) -> int | None:
        """None where the system does not tell."""
        return self._socket[0] if self._socket else None

    def is_held_by(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error, OSError):
            if self._socket:
                return f"socket:[{self._socket[1]}]" in _open_files(process.pid)
            return any((it.laddr, it.raddr) == (self._theirs, self._ours) for it in process.net_connections("tcp"))
        return False

    @cached_property
    def _socket(self) -> tuple[int, int] | None:
        """The owner and the inode of the client's end."""
        if sys.platform != "linux" or not self._theirs:
            return None
        (host, port), (our_host, our_port) = self._theirs, self._ours
        query = struct.pack("=BBxxI", socket.AF_INET, socket.IPPROTO_TCP, _ANY)
        query += struct.pack("!HH16s16s", port, our_port, socket.inet_aton(host), socket.inet_aton(our_host))
        query += struct.pack("=III", 0, _ANY, _ANY)
        header = struct.pack("=IHHII", 16 + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0)
        with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(header + query)
            answer = kernel.recv(4096)
            if struct.unpack_from("=IH", answer)[1] == _SOCK_DIAG_BY_FAMILY:
                uid, inode = struct.unpack_from("=II", answer, _UID_AND_INODE_AT)
                return (uid, inode) if inode else None  # a closed socket has none, and seems to be root's
        return None


def _open_files(pid: int) -> Iterator[str]:
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            yield str(descriptor.readlink())


def own_processes() -> Iterator[psutil.Process]:
    """This user's, the newest first."""
    for pid in reversed(psutil.pids()):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.uids().real == os.getuid():
                yield process


def may_use(process: psutil.Process, port: int) -> bool:
    """Whether it has the proxy's address. An agent that hides its environment is taken to have it."""
    with suppress(psutil.Error):
        try:
            return any(f"@127.0.0.1:{port}" in value for value in process.environ().values())
        except psutil.AccessDenied:
            return process.name() in AGENTS
    return False
