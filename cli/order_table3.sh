#!/usr/bin/env bash
# Table 3 of the order-prediction paper: action recognition from scratch and pre-trained. It has
# 75.62 and 86.31 for the sparse ResNet on MSRAction3D, and 81.14 and 85.40 for MeteorNet; on NTU's
# camera 3, 85.60 and 88.40, and 84.32 and 86.75. We have not run it with NTU.
#
# Usage: cli/order_table3.sh MSR [more flags for train], after order_table1.sh
set -euo pipefail
lidarsynth import msr "${1:?usage: $0 MSR [more flags for train]}" --out data/msr
for encoder in minknet meteornet; do
  for name in msr ntu-pcls; do
    data=(--data data/$name) runs=runs/order/table3/$encoder-$name
    [[ $name == msr ]] || data+=(--where camera=3)
    train=(action --preset paper --encoder $encoder "${data[@]}" "${@:2}")
    lidarsynth train "${train[@]}" --out $runs-scratch
    lidarsynth train "${train[@]}" --out $runs-pretrained --init runs/order/$encoder
    lidarsynth eval $runs-scratch "${data[@]}"
    lidarsynth eval $runs-pretrained "${data[@]}"
  done
done
