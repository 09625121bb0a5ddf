import os
import signal
import time

from django.conf import settings  # noqa: F401 - lazy objects must not trouble the loader
from django.db import close_old_connections, connection
from shop.tenants.models import Report, Tenant

import outpost


@outpost.around_job
def fresh_connections(ctx):
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()


@outpost.handler
def report(ctx):
    had_connection = connection.connection is not None
    if not (tenant := Tenant.objects.filter(slug=ctx.input["tenant"]).first()):
        return outpost.Outcome("skipped", reason="the tenant has gone")
    fields = {"zone": ctx.slot.tzinfo.key, "slot": ctx.slot.timestamp()}
    return Report.objects.create(tenant=tenant.slug, had_connection=had_connection, **fields).pk


@outpost.handler
def misbehave(ctx):
    if ctx.input == "hang":
        time.sleep(600)
    if ctx.input == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    Tenant.objects.get(slug="nobody")
