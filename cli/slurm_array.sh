#!/usr/bin/env bash
#SBATCH --job-name=lidarsynth
#SBATCH --array=0-15
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=1G
#SBATCH --time=1:00:00
# Any job that writes a dataset, as a Slurm array. Submit it again to finish what failed.
#
# Usage: sbatch cli/slurm_array.sh build-flow --amass AMASS --frames 10000000 --out data/flow
set -euo pipefail
lidarsynth "$@" --task "${SLURM_ARRAY_TASK_ID:?submit this with sbatch}/$SLURM_ARRAY_TASK_COUNT"
