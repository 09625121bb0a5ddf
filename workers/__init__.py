"""What the example application does. `outpost worker workers` loads every module here."""
