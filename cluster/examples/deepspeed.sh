#!/bin/bash
# Usage, once: HOSTFILE=hosts deepspeed.sh pretrain --shards SHARDS --out RUN
# The file has a line such as "node1 slots=8" for each node, and a slot is a rank. Without it, this machine's
# GPUs are used. After an interruption, run the same line again.
exec deepspeed ${HOSTFILE:+--hostfile "$HOSTFILE"} "$(command -v cad)" "$@"
