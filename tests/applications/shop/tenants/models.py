from functools import cache

from django.db import models, transaction

import outpost

queue = cache(outpost.connect)


class Tenant(models.Model):
    slug = models.SlugField(primary_key=True)
    when = models.TextField()
    zone = models.TextField()

    def save(self, *args, **kwargs):
        # Built first, so that an invalid rule or zone saves nothing.
        schedule = outpost.Schedule(
            name=f"report.{self.slug}",
            when=outpost.parse_trigger(self.when, self.zone),
            handler="report",
            input={"tenant": self.slug},
        )
        super().save(*args, **kwargs)
        transaction.on_commit(lambda: queue().schedules.put(schedule))

    def delete(self, *args, **kwargs):
        name = f"report.{self.slug}"
        deleted = super().delete(*args, **kwargs)
        transaction.on_commit(lambda: queue().schedules.remove(name))
        return deleted


class Report(models.Model):
    """With no unique key, so that a doubled slot would show."""

    tenant = models.TextField()
    zone = models.TextField()
    slot = models.FloatField()
    had_connection = models.BooleanField()


class Incident(models.Model):
    job_id = models.TextField()
    error = models.TextField()
