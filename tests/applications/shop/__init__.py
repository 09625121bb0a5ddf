"""A Django project that keeps one stored schedule for each tenant."""
