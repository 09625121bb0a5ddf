#!/bin/sh
# Runs each schedule of fleet.yaml once, on fresh sample records in var/ beside this script.
set -eu
here=$(dirname "$0")
[ -x "$here/../../.venv/bin/outpost" ] && PATH="$here/../../.venv/bin:$PATH"

# The demo must never reach a real database, mailbox or Redis that the shell is set up for.
unset DATABASE_URL FLEET_EMAIL_URL FLEET_SMS_URL ARCHIVE_PATH OUTPOST_REDIS_URL
export OUTPOST_LOG_LEVEL=error

step() {
    printf '\n$ outpost %s\n' "$*"
    outpost "$@"
}

rm -rf "$here/var"
step domain init "$here/fleet.yaml" --records "$here/records.yaml"
step domain plan "$here/fleet.yaml" permitRenewals
for schedule in permitRenewals openServices escalateServices workshopDigest archiveTrips; do
    step domain run "$here/fleet.yaml" "$schedule"
done
step domain history "$here/fleet.yaml" Permit 1
printf '\nThe database, messages and archives are in %s/var.\n' "$here"
