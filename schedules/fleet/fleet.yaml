# A van fleet: permits that run out, services that fall due, and trips to put away.
# To see it work on sample records, run schedules/fleet/demo.sh.
domain:
  name: fleet
  version: "1.0.0"
  timeZone: Europe/Lisbon
  database: ${DATABASE_URL:-sqlite:///var/fleet.sqlite}
  heartbeat: 60 seconds
  retentionDays: 730

  resources:
    Employee:
      fields:
        name: string
        roles: string
        email: string
        phone: string
    Van:
      fields:
        plate: string
        driverId: integer
        status: {type: string, default: onRoad}
        kmSinceService: integer
    Permit:
      transitions:
        lapse: {from: [valid], to: lapsed}
      fields:
        vanId: integer
        kind: string
        validUntil: date
        status: {type: string, default: valid}
        plate: {from: Van, by: vanId, field: plate}
        driverId: {from: Van, by: vanId, field: driverId}
    Service:
      fields:
        vanId: integer
        bookBy: date
        urgent: {type: boolean, default: false}
        status: {type: string, default: open}
        plate: {from: Van, by: vanId, field: plate}
    Trip:
      retentionDays: 90
      fields:
        vanId: integer
        endedAt: datetime
        km: number
        note: string

  people:
    resource: Employee
    roles: roles
    addresses: {email: email, sms: phone}

  # Messages go to files until you give real URLs, such as
  # FLEET_EMAIL_URL='mailtos://USER:PASSWORD@smtp.example.com?to={address}'
  channels:
    email: ${FLEET_EMAIL_URL:-file:var/email.jsonl}
    sms: ${FLEET_SMS_URL:-file:var/sms.jsonl}

  rules:
    onlyOwnedVans:
      resource: Service
      require: exists(Van, id == $record.vanId && status != 'sold')
      message: A van that was sold cannot be serviced

  notifications:
    permitLapsed:
      resource: Permit
      on: transitioned
      when: status == 'lapsed'
      channels: [email, sms]
      recipients: {field: driverId, roles: [dispatcher]}
      template:
        subject: "Keep {plate} off the road"
        body: "Its {kind} ran out on {validUntil}."

  schedules:
    permitRenewals:
      description: Warn 60, 21 and 5 days before a permit runs out, then mark it lapsed
      type: relative
      source: {resource: Permit, filter: "status == 'valid'"}
      relativeTo: validUntil
      catchUp: latest
      tiers:
        - daysUntil: 60
          <<: &reminder
            action: notify
            channels: [email]
            recipients: {roles: [fleetManager]}
            template:
              subject: "Renew the {kind} of {plate}"
              body: "It is valid until {validUntil}."
        - daysUntil: 21
          <<: *reminder
          recipients: {field: driverId, roles: [fleetManager]}
        - daysUntil: 5
          <<: *reminder
          recipients: {field: driverId, roles: [fleetManager]}
          channels: [email, sms]
        - daysUntil: -1
          tag: lapse
          action: transition
          transition: lapse

    openServices:
      description: Open a service for each van that has done 20,000 km since its last
      recurrence: daily at 05:30
      source: {resource: Van, filter: "status == 'onRoad' && kmSinceService >= 20000"}
      skipIf: exists(Service, vanId == $record.id && status == 'open')
      action: create
      target: Service
      input:
        vanId: $record.id
        bookBy: $today + 2 weeks
      notification:
        channels: [email]
        recipients: {field: driverId}
        template:
          subject: "{plate} needs a service"
          body: "It has done {kmSinceService} km. Book it in by {bookBy}."

    escalateServices:
      description: Mark services urgent once they are past their date
      recurrence: daily at 06:00
      source: {resource: Service, filter: "status == 'open' && bookBy < today() && !urgent"}
      action: update
      input: {urgent: true}

    workshopDigest:
      description: Send each mechanic one list of the open services
      recurrence: weekly on Monday at 07:00
      source: {resource: Service, filter: "status == 'open'"}
      action: notify
      batched: true
      channels: [email]
      recipients: {roles: [mechanic]}
      template:
        subject: Open services this week
        body: |
          Waiting for the workshop:
          {#each records}
          - {plate}, to be booked by {bookBy}
          {/each}

    archiveTrips:
      description: Move old trips from the database to CSV files
      recurrence: monthly on 1st at 03:00
      source: {resource: Trip, filter: "daysOld(endedAt) > retentionDays"}
      action: archive
      destination: ${ARCHIVE_PATH:-var/archive}/trips/{year}-{month}
      format: csv
      deleteAfterArchive: true

    archiveHistory:
      description: Move history events past their retention to JSON lines
      recurrence: quarterly on 1st at 04:00
      source: {resource: "*", table: _audit, filter: "daysOld(createdAt) > retentionDays"}
      action: archive
      destination: ${ARCHIVE_PATH:-var/archive}/history/{year}
      format: jsonl
      deleteAfterArchive: true
