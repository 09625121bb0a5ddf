"""A Sentinel group with the append-only file, and the ways in which it can fail."""

import os
import signal
import time
from contextlib import closing, contextmanager, suppress

from redis import Redis, RedisError

from tests.chaos.losses import Journal, Losses
from tests.support.redis_server import HOST
from tests.support.sentinel import SERVICE, SentinelGroup
from tests.support.waiting import eventually

# Faults end processes, not the machine, so a write is safe without fsync. Rewrites are off so that
# a journal is one file; each resynchronisation compacts it anyway.
_OPTIONS = (
    *("--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-percentage", "0"),
    *("--repl-diskless-sync-delay", "0"),
)
_NEVER_MS = 3_600_000


class RedisGroup(SentinelGroup):
    def __init__(self, directory):
        super().__init__(directory)
        self.losses = Losses()
        self._assign_roles()

    def start(self):
        super().start()
        # A failover that a busy machine brought about would have no witness.
        self._suspect_after(_NEVER_MS)
        return self

    def restart_master(self, down, kill):
        self._settle()
        self.master.kill() if kill else self.master.stop()
        time.sleep(down)
        self.master.start()

    def restart_sentinel(self, down):
        self.sentinel.kill()
        time.sleep(down)
        self.sentinel.start()

    def kill_master(self, lag=0.0):
        """With `lag`, the replica is cut off for that long first, so writes are lost."""
        with self._failover():
            if lag:
                with _frozen(self.replica):
                    _ask(self.master, "CLIENT", "KILL", "TYPE", "replica")
                    time.sleep(lag)
                    self.master.kill()
            self.master.kill()
            self._await_promotion()

    def freeze_master(self):
        """It wakes still a master, and takes writes until Sentinel demotes it."""
        with self._failover(), _frozen(self.master):
            self._await_promotion()

    def hand_over(self):
        """An operator's failover. The old master takes writes until Sentinel demotes it."""
        with self._failover():
            _until(lambda: _ask(self.sentinel, "SENTINEL", "FAILOVER", SERVICE), "a failover")
            _until(self._is_promoted, "a promotion")

    @contextmanager
    def _failover(self):
        self._settle()
        with closing(Journal(self.master)) as old, closing(Journal(self.replica)) as new:
            mark = os.urandom(8).hex().encode()
            _ask(self.master, "SET", "chaos:mark", mark)
            old.skip_past(mark)
            new.skip_past(mark)
            yield
            self.master, self.replica = self.replica, self.master
            self._assign_roles()
            self.replica.start()
            _until(lambda: self._replication(self.replica)["role"] == "slave", "a demotion")
            # The old one first: it may already be copying what the new one writes.
            self.losses.add(old.writes(), new.writes())

    def _await_promotion(self):
        self._suspect_after(500)
        _until(self._is_promoted, "a promotion")
        self._suspect_after(_NEVER_MS)

    def _is_promoted(self):
        return self._ask_sentinel("sentinel_master")["port"] == self.replica.port

    def _settle(self):
        def replica_is_whole():
            info = _ask(self.replica, "INFO")
            rewriting = info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]
            return info["master_link_status"] == "up" and info["aof_enabled"] and not rewriting

        _until(replica_is_whole, "the replica to catch up")
        _until(self._sentinel_knows_replica, "Sentinel to find the replica")

    def _suspect_after(self, milliseconds):
        _ask(self.sentinel, "SENTINEL", "SET", SERVICE, "down-after-milliseconds", milliseconds)

    def _assign_roles(self):
        self.master.extra_args = _OPTIONS
        self.replica.extra_args = (*_OPTIONS, "--replicaof", HOST, str(self.master.port))


@contextmanager
def _frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def _ask(server, *command):
    with Redis(HOST, server.port, socket_timeout=30) as client:
        return client.execute_command(*command)


def _until(condition, what):
    def holds():
        time.sleep(0.05)
        with suppress(RedisError):
            return condition()

    eventually(holds, 90, f"waited in vain for {what}")
