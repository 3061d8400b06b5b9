#!/usr/bin/env bash
# Runs a campaign as a Slurm array, one shard a task. See docs/cluster.md.
#
#   sbatch configs/shards.sbatch CAMPAIGN OUTPUT [OPTION OF `auditor run`]...
#
# Ask for as much memory as the campaign's `memory`. AUDITOR names the binary, if it is not on PATH.
#
#SBATCH --job-name=audit
#SBATCH --array=0-3
#SBATCH --cpus-per-task=8
#SBATCH --mem=4G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
#SBATCH --output=audit-%A_%a.log
set -u

campaign=${1:?give the campaign}
output=${2:?give the output folder}

"${AUDITOR:-auditor}" run "$campaign" --output "$output" --plain --threads "${SLURM_CPUS_PER_TASK:-1}" "${@:3}" &
auditor=$!

# On pre-emption or a cancel, Slurm sends SIGTERM to auditor too. The script has to outlive it,
# or Slurm would kill it before it has saved its running jobs.
trap : TERM

# Shortly before the time limit, the task saves its jobs and queues up again.
out_of_time=false
trap 'out_of_time=true; kill -TERM "$auditor"' USR1

# A signal ends a `wait` early.
while kill -0 "$auditor" 2>/dev/null; do wait "$auditor"; done
wait "$auditor"
status=$?

if $out_of_time && [ "$status" -eq 130 ]; then
  # Not SLURM_JOB_ID, which in one of the tasks names the whole array.
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
fi

# A failed or undecided job is a finding, and no fault of the task.
case $status in
  0 | 1 | 3) exit 0 ;;
  *) exit "$status" ;;
esac
