#!/usr/bin/env bash
# Runs a study on one Slurm node, and queues itself again when the time limit draws near.
#
#   sbatch examples/slurm.sbatch study.yaml
#
#SBATCH --job-name=fairsweep
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# The sweep's own Ray uses only the CPUs and GPUs of this allocation.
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
