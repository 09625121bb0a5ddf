import os

import django
from django.db import connections


def setup():
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    django.setup()
    connections.close_all()


def on_error(error, failure):
    from shop.tenants.models import Incident

    Incident.objects.create(job_id=failure.job_id, error=type(error).__name__)
    connections.close_all()
