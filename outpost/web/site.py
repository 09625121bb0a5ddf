"""What one server's routes share."""

import threading
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import Metric

from outpost.model.schedule import Schedule
from outpost.operations.gauges import fleet_gauges, schedule_gauges
from outpost.operations.metrics import Loop, Meter
from outpost.operations.overview import Overview
from outpost.operations.probes import Probes
from outpost.store.store import Store
from outpost.web.pulse import Pulse
from outpost.web.timeline import Timeline
from outpost.web.tokens import Tokens


class Site:
    """`loops` are those of other processes that this one reports for."""

    def __init__(
        self,
        store: Store,
        tokens: Tokens,
        declared: Sequence[Schedule],
        stop: threading.Event,
        loops: Mapping[Loop, Sequence[Meter]] | None = None,
    ) -> None:
        self.store = store
        self.tokens = tokens
        self.declared = declared
        self.stop = stop
        self.pulse = Pulse(store)
        self.overview = Overview(store)
        self.timeline = Timeline()
        self.probes = Probes(loops or {}, self._gauges, [self.pulse])

    def _gauges(self, names: bool) -> Iterator[Metric]:
        yield from fleet_gauges(self.store, names)
        yield from schedule_gauges(self.overview, names)
