"""YAML schedules that act on the records of a SQL database."""
