#!/usr/bin/env bash
# Slurm: starts Ray on the job's nodes, and runs one search on them. See docs/cluster.md.
#
#   sbatch [SLURM OPTIONS] cluster.sbatch SPACE.yaml [OPTIONS OF `paretune run`]
#
# `ray` and `paretune` must be on PATH, at a location that every node sees. Submit it again to resume.
#SBATCH --job-name=paretune
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=1:00:00
# Five minutes before the time limit, the search stops and exports its front.
#SBATCH --signal=B:TERM@300
set -euo pipefail

# Other users can reach these nodes, so each job has its own token.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
# Ray sends one usage report even when told not to, so its URL is a closed local port.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
ulimit -n hard

# Jobs may share a node, so each has its own port and directory, and uses only its allocation.
port=$((20000 + SLURM_JOB_ID % 10000))
address=$SLURMD_NODENAME:$port
ray_start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}"
  --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)
if ((${SLURM_MEM_PER_NODE:-0})); then
  bytes=$((SLURM_MEM_PER_NODE * 1024 * 1024))
  ray_start+=(--memory=$((bytes * 7 / 10)) --object-store-memory=$((bytes / 5)))
fi

# Slurm ends these processes with the job. `ray stop` would end those of the user's other jobs too.
"${ray_start[@]}" --head --port=$port --include-dashboard=false --temp-dir="/tmp/ray-$SLURM_JOB_ID" >/dev/null &
head_pid=$!
until ray status --address="$address" >/dev/null 2>&1; do
  kill -0 $head_pid # ends the job if the head could not start
  sleep 1
done
if ((SLURM_JOB_NUM_NODES > 1)); then
  worker_count=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes=$worker_count --ntasks=$worker_count --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    --exclude="$SLURMD_NODENAME" --no-kill "${ray_start[@]}" --address="$address" >/dev/null &
fi

exec paretune run "$@" --address "$address" --expect-nodes "$SLURM_JOB_NUM_NODES"
