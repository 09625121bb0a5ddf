"""The queues, and the processes that fill and drain them."""

from outpost.store.fleet import QueueInfo, WorkerInfo, queues, workers
from outpost.store.replicas import Replica
from outpost.store.replicas import live as replicas

__all__ = ["QueueInfo", "Replica", "WorkerInfo", "queues", "replicas", "workers"]
