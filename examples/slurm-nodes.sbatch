#!/usr/bin/env bash
# Runs a study on several Slurm nodes, and queues itself again when the time limit draws near.
# The study, its data, its output and fairsweep itself must be on a shared file system.
#
#   sbatch --nodes=4 examples/slurm-nodes.sbatch study.yaml
#
#SBATCH --job-name=fairsweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# This script runs on the first node, which becomes Ray's head.
head=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))
# Only this job's processes know the token, so nobody else can run code on its nodes.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
# Without these, Ray reports its usage, and asks cloud metadata services who they are.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
[ -e ~/ray_bootstrap_config.yaml ] || echo 'max_workers: 0' > ~/ray_bootstrap_config.yaml

# Slurm ends these steps with the job. `ray stop` would also end your other jobs on a shared node.
start_ray() {
  local node=$1
  shift
  srun --nodes=1 --ntasks=1 --nodelist="$node" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --min-worker-port=0 --max-worker-port=0 \
    "$@" > /dev/null &
}
wait_for_nodes() {
  timeout 600 python -c '
import sys, time, ray
while not ray.is_initialized():
    try:
        ray.init(logging_level="CRITICAL")
    except ConnectionError:
        time.sleep(2)
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(1)' "$1" || { echo "Ray did not start on $1 node(s)." >&2; exit 1; }
}

export RAY_ADDRESS=$head:$port
start_ray "$head" --head --port="$port"
wait_for_nodes 1
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
  [ "$node" = "$head" ] || start_ray "$node" --address="$RAY_ADDRESS"
done
wait_for_nodes "$SLURM_JOB_NUM_NODES"

fairsweep sweep "$@" &
sweep=$!

# Each run resumes from the last. A job that is killed or preempted instead resumes as well.
requeue() {
  kill -TERM "$sweep"
  wait "$sweep"
  scontrol requeue "$SLURM_JOB_ID"
  exit
}
trap requeue USR1
wait "$sweep"
