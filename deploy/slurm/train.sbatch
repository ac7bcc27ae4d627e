#!/usr/bin/env bash
# Trains with a worker and a server on each node. Arguments go to `kvtrain train`:
#   sbatch --nodes=4 deploy/slurm/train.sbatch --model mlp --train /shared/train-images-idx3-ubyte.gz
# Submit it from a folder that all nodes share, with kvtrain on the PATH. It needs Slurm 22.05.
#SBATCH --job-name=kvtrain
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --time=04:00:00
# Two minutes before the time limit, the launcher alone gets SIGTERM, and the workers save.
#SBATCH --signal=B:TERM@120
set -euo pipefail

nodes=$SLURM_JOB_NUM_NODES
# A requeued job keeps its id, and so goes on from its last checkpoint. Set KVTRAIN_JOB_DIR to
# continue another job's run.
exec kvtrain launch --launcher slurm -n "$nodes" -s "$nodes" \
  --replicas "$((nodes > 1 ? 2 : 1))" --max-restarts 3 \
  --job-dir "${KVTRAIN_JOB_DIR:-runs/$SLURM_JOB_ID}" --env-worker KVTRAIN_RESUME=1 \
  -- kvtrain train "$@"
