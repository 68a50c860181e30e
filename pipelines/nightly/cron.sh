#!/bin/sh
# Runs the job, and tries again while it exits with 75. In a crontab, with daskssl on the PATH:
#
#     30 2 * * *  /srv/nightly/cron.sh
#
# The log goes to job.log. Only a failure prints anything, so cron mails only failures.
cd "$(dirname "$0")" || exit 2
for pause in 120 600 0; do
    daskssl run job.toml >>job.log 2>&1
    code=$?
    [ "$code" -eq 75 ] || break
    sleep "$pause"
done
[ "$code" -eq 0 ] || tail -n 5 job.log
exit "$code"
