"""The HTTP API and the dashboard: two thin faces over `outpost.operations`."""
