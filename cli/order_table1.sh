#!/usr/bin/env bash
# Table 1 of the order-prediction paper: order accuracy on NTU-PCLs. The paper has 85.3 for the sparse
# ResNet and 79.2 for MeteorNet, on a split that cannot be rebuilt; this is the cross-subject one.
# We have not run it on NTU. Tables 2 to 4 start from its runs.
#
# Usage: cli/order_table1.sh NTU [more flags for train]
set -euo pipefail
data=data/ntu-pcls
lidarsynth register --ntu "${1:?usage: $0 NTU [more flags for train]}" --out $data
for encoder in minknet meteornet; do
  lidarsynth train order --preset paper --encoder $encoder --data $data --set colour=true \
    --out runs/order/$encoder "${@:2}"
  lidarsynth eval runs/order/$encoder --data $data
done
