#!/usr/bin/env bash
# Joins the shards in an output folder and writes the report. See docs/cluster.md.
#
#   sbatch --dependency=afterany:ARRAY_JOB configs/merge.sbatch CAMPAIGN OUTPUT
#
# AUDITOR names the binary, if it is not on PATH.
#
#SBATCH --job-name=audit-report
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=00:30:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=audit-report-%j.log
set -eu

campaign=${1:?give the campaign}
output=${2:?give the output folder}

"${AUDITOR:-auditor}" merge "$output" --output "$output" --replace
"${AUDITOR:-auditor}" report "$campaign" --output "$output"
