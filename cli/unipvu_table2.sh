#!/usr/bin/env bash
# Table 2 of UniPVU-Human: pose estimation on LIPD, from points alone (the paper has 58.8 mm) and with
# four IMUs (47.2 mm). We have not run it on LIPD.
#
# Usage: cli/unipvu_table2.sh LIPD [more flags for train]
set -euo pipefail
data=data/lipd runs=runs/unipvu/lipd
lidarsynth import lipd "${1:?usage: $0 LIPD [more flags for train]}" --out $data
lidarsynth train stencoder --preset paper --data $data --set frames=32 --out $runs/pretrained "${@:2}"
for imu in false true; do
  lidarsynth train pose --preset paper --data $data --init $runs/pretrained --set imu=$imu \
    --out $runs/imu-$imu "${@:2}"
  lidarsynth eval $runs/imu-$imu --data $data
done
