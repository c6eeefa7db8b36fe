#!/bin/sh
# torchrun.sh PYTHON SCRIPT...: two processes, with nothing that listens beyond loopback.
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 GLOO_SOCKET_IFNAME=lo
[ "$(uname)" = Darwin ] && GLOO_SOCKET_IFNAME=lo0
python=$1
shift
exec "$python" -m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1 \
    --rdzv-backend c10d --rdzv-conf store_type=file "$@"
