#!/bin/bash
# Usage, on each node: NODES=2 NODE=0 HEAD=first-node torchrun.sh pretrain --shards SHARDS --out RUN
# RANKS_PER_NODE defaults to one for each GPU. After an interruption, run the same lines again.
exec torchrun --nnodes "${NODES:-1}" --node-rank "${NODE:-0}" --master-addr "${HEAD:-127.0.0.1}" \
    --nproc-per-node "${RANKS_PER_NODE:-gpu}" --no-python cad "$@"
