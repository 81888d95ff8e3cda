#!/bin/bash
# Usage: slurm.sh CLIPS.csv VIDEOS OUT     (from the repository's root, on a login node)
# The paper's pretraining as two Slurm jobs; the second waits for the first. Edit site.yaml for your cluster.
set -eu
clips=$1 videos=$2 out=$3
site=$(dirname "$0")/site.yaml

cad prepare --config configs/prepare/acav100m.yaml --download-only  # compute nodes are often offline
preparing=$(cad submit slurm --config "$site" --nodes 8 --cpus-per-task 64 -- \
    prepare --config configs/prepare/acav100m.yaml --input "$clips" --videos "$videos" --out "$out/shards")
cad submit slurm --config "$site" --nodes 2 --sbatch "dependency=afterok:$preparing" -- \
    pretrain --config configs/pretrain/cad.yaml --shards "$out/shards" --out "$out/pretrained"
