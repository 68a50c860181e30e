#!/bin/bash
#SBATCH --job-name=daskssl
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=08:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#
# Submit it from this folder, on a shared disk: sbatch slurm.sh
# On preemption Slurm sends SIGTERM, daskssl makes a checkpoint, and the requeued job resumes.
# The lock of a run that was killed on another node takes up to 90 seconds to clear.
for pause in 100 0; do
    daskssl run job.toml --memory 28GB
    code=$?
    [ "$code" -eq 75 ] || break
    sleep "$pause"
done
exit "$code"
