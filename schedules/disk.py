from outpost import Every, Schedule

schedules = [
    Schedule(
        name="disk-report",
        description="Measure the project's folders and the free space on their disk",
        when=Every(5),
        handler="disk-report",
        input={"path": ".", "warn_above_percent": 90},
        overlap="skip",
        timeout=60,
    ),
]
