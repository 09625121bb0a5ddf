# Sample records for fleet.yaml. Dates count from the day they are loaded.
Employee:
  - {id: 1, name: Fleet manager, roles: "fleetManager, dispatcher", email: fleet@example.com, phone: "+15550100"}
  - {id: 2, name: Workshop, roles: mechanic, email: workshop@example.com}
  - {id: 3, name: North route driver, email: north@example.com, phone: "+15550103"}
  - {id: 4, name: South route driver, email: south@example.com}
Van:
  - {id: 1, plate: VAN-101, driverId: 3, kmSinceService: 23400}
  - {id: 2, plate: VAN-102, driverId: 4, kmSinceService: 21050}
  - {id: 3, plate: VAN-103, driverId: 4, kmSinceService: 4800}
Permit:
  - {id: 1, vanId: 1, kind: roadworthiness certificate, validUntil: $today - 2 days}
  - {id: 2, vanId: 2, kind: insurance, validUntil: $today + 4 days}
  - {id: 3, vanId: 3, kind: city access permit, validUntil: $today + 45 days}
  - {id: 4, vanId: 3, kind: insurance, validUntil: $today + 10 months}
Service:
  - {vanId: 2, bookBy: $today - 3 days}
Trip:
  - {vanId: 1, endedAt: $now - 200 days, km: 182.5, note: "=late start, flat tyre"}
  - {vanId: 2, endedAt: $now - 120 days, km: 64}
  - {vanId: 3, endedAt: $now - 5 hours, km: 31.2}
