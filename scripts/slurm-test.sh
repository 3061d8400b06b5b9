#!/usr/bin/env bash
# Tests the sbatch files on a real one-node Slurm, which it installs and starts. Of four shards, one
# is cancelled, one requeued and one told that its time is up. Merged, they must equal a single run.
# AUDITOR names a binary to test in place of a fresh build.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh
source scripts/slurm-node.sh

if [ -z "${AUDITOR:-}" ]; then
  cargo_release build
  AUDITOR=target/release/auditor
fi
AUDITOR=$(realpath "$AUDITOR")
export AUDITOR
has sqlite3 || install_packages sqlite3 sqlite sqlite sqlite

configs=$PWD/configs
work=$(mktemp -d)
chmod 755 "$work"
cd "$work"

finish() {
  local status=$?
  stop_slurm
  if [ "$status" -eq 0 ]; then rm -rf "$work"; else echo "The test failed. Its logs are in $work." >&2; fi
}
trap finish EXIT
start_slurm "$work/slurm"

cat >campaign.toml <<EOF
input = { mean = 0.5, std = 0.5 }
images = { source = "$configs/demo/pictures" }
original = { file = "$configs/demo/float.pth", layers = "$configs/demo/layers.toml" }
variant = [
  { name = "qat", file = "$configs/demo/qat.pth", engine = "fbgemm-avx2" },
  { name = "pruned", file = "$configs/demo/pruned.pth" },
]
region = [{ name = "value", size = [1, 1], channels = [0], radius = 0.05, sweep = { sample = ${POSITIONS:-256} } }]
require = { max_discrepancy = 1.0 }
EOF

# Sets `array`. Each submission is the pair of commands in docs/cluster.md.
submit() {
  array=$(sbatch --parsable --cpus-per-task 1 "$configs/shards.sbatch" campaign.toml sharded)
  merge=$(sbatch --parsable --dependency "afterany:$array" "$configs/merge.sbatch" campaign.toml sharded)
}

has_logged() { grep -qs "$2" "audit-${array}_$1.log"; }

expect() {
  grep -q "$2" "$1" || {
    echo "Expected \"$2\" in $1." >&2
    return 1
  }
}

echo "Submitting four shards."
submit
for task in 1 2 3; do wait_for 60 has_logged $task witnessed; done
echo "Cancelling task 1, requeuing task 2 as pre-emption does, and warning task 3 of its time limit."
scancel "${array}_1"
scontrol requeue "${array}_2"
scancel --batch --signal USR1 "${array}_3"
wait_for 600 queue_is_empty

for task in 1 2 3; do expect "audit-${array}_$task.log" '^Interrupted'; done
for task in 2 3; do expect "audit-${array}_$task.log" "shard $task/4.* [1-9][0-9,]* stored"; done
for task in 0 2 3; do expect "audit-${array}_$task.log" '^Done'; done
expect "audit-report-$merge.log" 'a shard is missing or unfinished'

echo "Submitting again, for what the cancelled task left."
submit
wait_for 600 queue_is_empty
for task in 0 2 3; do expect "audit-${array}_$task.log" '^Done: ran 0 jobs'; done
expect "audit-${array}_1.log" '^Done: ran [1-9]'
scontrol show job "$merge" >merge.state
expect merge.state JobState=COMPLETED

echo "Running the campaign in one piece."
"$AUDITOR" run campaign.toml --output whole --plain >whole.log || [ $? -ne 2 ]
for output in whole sharded; do
  sqlite3 $output/audit.sqlite "PRAGMA integrity_check" \
    "SELECT job, verdict, stopped, sets, quote(r.witnessed), ranges, hex(details)
     FROM (SELECT job, verdict FROM jobs) JOIN job_keys ON id = job JOIN results r USING (key) ORDER BY job" >$output.txt
done
cmp whole.txt sharded.txt
expect sharded.txt '^ok$'
echo "Four shards through $(sinfo --version) gave the same $(($(wc -l <whole.txt) - 1)) results as one run."
