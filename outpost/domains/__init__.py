"""YAML schedules that act on the records of a SQL database."""

from outpost.domains.checking import check_domain
from outpost.domains.declarations import load_domain

__all__ = ["check_domain", "load_domain"]
