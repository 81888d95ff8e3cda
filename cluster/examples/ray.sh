#!/bin/bash
# Usage: ray.sh http://HEAD:8265 CLIPS.csv VIDEOS OUT     (from the repository's root, which the nodes must see)
# The paper's pretraining on a standing Ray cluster. Its token is in RAY_AUTH_TOKEN or ~/.ray/auth_token.
set -eu
address=$1 clips=$2 videos=$3 out=$4

cad submit ray --address "$address" -- \
    prepare --config configs/prepare/acav100m.yaml --input "$clips" --videos "$videos" --out "$out/shards"
cad submit ray --address "$address" --nodes 2 --gpus-per-node 8 --cpus-per-task 8 -- \
    pretrain --config configs/pretrain/cad.yaml --shards "$out/shards" --out "$out/pretrained"
