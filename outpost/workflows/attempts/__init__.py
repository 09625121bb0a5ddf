"""An attempt owns what it starts: steps, asyncio tasks, threads and subprocesses."""
