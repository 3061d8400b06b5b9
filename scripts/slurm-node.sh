# shellcheck shell=bash
# Starts and stops a one-node Slurm of its own, on loopback, as the current user. It keeps all its
# files in one folder, and leaves any Slurm or munge of the system alone. Source scripts/tools.sh first.

slurm_daemons=()
PATH=$PATH:/usr/sbin

# Runs a command five times a second until it succeeds. Takes the seconds to try, then the command.
wait_for() {
  local deadline=$((SECONDS + $1))
  until "${@:2}"; do
    if [ "$SECONDS" -ge "$deadline" ]; then
      echo "Timed out waiting for: ${*:2}" >&2
      return 1
    fi
    sleep 0.2
  done
}

node_is_idle() { [ "$(sinfo --noheader --format %T 2>/dev/null)" = idle ]; }

queue_is_empty() { [ -z "$(squeue --noheader)" ]; }

# Takes a folder that others can enter but not write to, as munge demands.
start_slurm() {
  local folder=$1 host address port=${SLURM_TEST_PORT:-16817}
  if ! { has slurmctld && has slurmd && has munged; }; then
    install_packages "slurm-wlm munge" "slurm slurm-slurmctld slurm-slurmd munge" "slurm-llnl munge" slurm
  fi

  # Slurm can be held to one address only by way of the host's name.
  host=$(hostname -s)
  address=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }')
  if [[ $address != 127.* ]]; then
    echo "This test listens on loopback only, but $(hostname) is ${address:-unknown}. Map it to 127.0.1.1 in /etc/hosts." >&2
    return 1
  fi

  mkdir -p "$folder"/{state,spool}
  export SLURM_CONF=$folder/slurm.conf
  cat >"$SLURM_CONF" <<EOF
ClusterName=auditor
SlurmctldHost=$host($address)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
AuthInfo=socket=$folder/munge.socket,cred_expire=5
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=$host NodeAddr=$address CPUs=4 RealMemory=32768
PartitionName=test Nodes=$host Default=YES State=UP
EOF

  mungekey --create --keyfile "$folder/munge.key"
  munged --foreground --socket "$folder/munge.socket" --key-file "$folder/munge.key" \
    --pid-file "$folder/munged.pid" --seed-file "$folder/munge.seed" >"$folder/munged.log" 2>&1 &
  slurm_daemons+=($!)
  wait_for 10 test -S "$folder/munge.socket"
  slurmctld -D -c >"$folder/slurmctld.log" 2>&1 &
  slurm_daemons+=($!)
  slurmd -D >"$folder/slurmd.log" 2>&1 &
  slurm_daemons+=($!)
  wait_for 60 node_is_idle
}

stop_slurm() {
  [ ${#slurm_daemons[@]} -gt 0 ] || return 0
  scancel --me || true
  wait_for 30 queue_is_empty || true
  kill "${slurm_daemons[@]}" 2>/dev/null || true
  wait "${slurm_daemons[@]}" || true
}
