"""Who holds a claim, and whether that process can be proven alive or gone."""

import os
import socket
import sys
from pathlib import Path
from typing import Literal

OwnerState = Literal["alive", "gone", "unverifiable"]


def identity() -> str:
    """host:pid:start:boot:namespace of this process. A reused pid gives another."""
    pid = os.getpid()
    return ":".join((socket.gethostname(), str(pid), _start_time(pid) or "", *_pid_scope()))


def owner_state(owner: str) -> OwnerState:
    try:
        host, pid, start, boot, namespace = owner.rsplit(":", 4)
        our_boot, our_namespace = _pid_scope()
        # A laptop's name can change with its network, so the same boot proves the host too.
        same_boot = bool(boot) and boot == our_boot
        if not start or not (same_boot or host == socket.gethostname()):
            return "unverifiable"
        if boot and our_boot and not same_boot:
            return "gone"
        if (boot, namespace) != (our_boot, our_namespace):
            return "unverifiable"
        return "alive" if _start_time(int(pid)) == start else "gone"
    except (ValueError, OSError):
        return "unverifiable"


def _pid_scope() -> tuple[str, str]:
    """The boot and the pid namespace within which a pid means one process."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        return boot, str(os.stat("/proc/self/ns/pid").st_ino)
    except OSError:
        return "", ""


def _start_time(pid: int) -> str | None:
    """When the process started, or None if there is none or it is a zombie."""
    if sys.platform == "linux":
        # psutil's value moves when the clock is set, which would make a live owner look gone.
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        return None if fields[0] in (b"Z", b"X") else fields[19].decode()

    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else f"{process.create_time():.3f}"
    except psutil.NoSuchProcess:
        return None
    except psutil.AccessDenied as error:
        raise PermissionError(str(error)) from error
