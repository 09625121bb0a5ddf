"""When the example application works. `outpost scheduler schedules` loads every module here."""
