#!/usr/bin/env bash
# Table 4 of the order-prediction paper: the sparse ResNet, pre-trained on a fifth, two fifths and four
# fifths of NTU-PCLs. On MSRAction3D it has 78.91, 80.46 and 84.82; Table 3 has the rows for none and all.
# We have not run it with NTU.
#
# Usage: cli/order_table4.sh [more flags for train], after order_table3.sh
set -euo pipefail
train=(--preset paper --encoder minknet "$@")
for share in 0.2 0.4 0.8; do
  start=runs/order/table4/$share
  lidarsynth train order "${train[@]}" --data data/ntu-pcls --set colour=true --fraction $share --out $start
  for name in msr ntu-pcls; do
    data=(--data data/$name)
    [[ $name == msr ]] || data+=(--where camera=3)
    lidarsynth train action "${train[@]}" "${data[@]}" --init $start --out $start-$name
    lidarsynth eval $start-$name "${data[@]}"
  done
done
