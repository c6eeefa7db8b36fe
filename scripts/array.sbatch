#!/usr/bin/env bash
#SBATCH --job-name=transforms_bench
#SBATCH --array=0-3
#SBATCH --time=60
#SBATCH --cpus-per-task=1
#SBATCH --requeue
#SBATCH --open-mode=append
#
# A plain job array: each task measures one shard. With the environment that has transforms-bench active:
#
#   transforms-bench cache detection-ssdlite --coco ~/coco --output coco.samples
#   sbatch scripts/array.sbatch shards detection-ssdlite --samples coco.samples
#   transforms-bench merge shards --output result.json
#
# The first argument is the folder for the shards; the rest are passed on. `sbatch --array=0-15` sets another count.
# A task that is requeued or submitted again resumes. To run only some again: SHARDS=16 sbatch --array=3,7 ...
set -euo pipefail

if (($# < 2)) || [[ -z ${SLURM_ARRAY_TASK_ID:-} ]]; then
    echo "usage: sbatch [--array=0-N] array.sbatch FOLDER WHAT [options]" >&2
    exit 2
fi
folder=$1
shift
# exec, so that Slurm's SIGTERM reaches the program, which then saves.
exec transforms-bench "$@" --shard "$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}" \
    --output "$folder/shard-$SLURM_ARRAY_TASK_ID.json" --resume
