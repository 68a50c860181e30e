#!/bin/bash
# Runs the job on a Dask scheduler and two workers on this machine. For workers on other machines,
# give --host an address on a private network, and start `dask worker` there with the same file.
set -eu
cd "$(dirname "$0")"
shared=(--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file scheduler.json)

rm -f scheduler.json
trap 'kill $(jobs -p); wait' EXIT
dask scheduler --port 0 "${shared[@]}" 2>>cluster.log &
for _ in 1 2; do
    dask worker --nthreads 1 --memory-limit 4GB --death-timeout 60 "${shared[@]}" 2>>cluster.log &
done
daskssl run job.toml --scheduler scheduler.json
