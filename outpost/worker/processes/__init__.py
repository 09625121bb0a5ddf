"""The processes in which `outpost worker` runs jobs, from their fork to their exit."""
