"""Taking jobs from the queues and running their handlers under a lease."""
