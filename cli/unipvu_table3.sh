#!/usr/bin/env bash
# Table 3 of UniPVU-Human: the eleven ablations on HuCenLife. We have not run it on HuCenLife.
#
# Usage: cli/unipvu_table3.sh HUCENLIFE [more flags for train]
set -euo pipefail
data=data/hucenlife runs=runs/unipvu/table3
lidarsynth import hucenlife "${1:?usage: $0 HUCENLIFE [more flags for train]}" --out $data

while read -r -u 3 parts spatial temporal global flow paper; do
  train=(--preset paper --data $data --set "part_patches=$parts" "${@:2}")
  masks=$runs/parts-$parts-masks-$spatial-$temporal
  if [[ $spatial$temporal != 00 ]]; then
    lidarsynth train stencoder "${train[@]}" --out "$masks" \
      --set "spatial_mask=$spatial" --set "temporal_mask=$temporal"
    train+=(--init "$masks")
  fi
  run=$masks-global-$global-flow-$flow
  lidarsynth train action "${train[@]}" --out "$run" \
    --set "global_token=$global" --set "flow_token=$flow"
  echo "The paper has $paper for this row."
  lidarsynth eval "$run" --data $data
done 3<<ROWS
false 0   0   false false 53.4
false 0.6 0   false false 56.1
false 0.6 0   true  true  58.0
true  0   0   false false 54.1
true  0   0   true  true  55.6
true  0.6 0   true  true  59.9
true  0   0.8 true  true  59.2
true  0.6 0.8 false false 58.9
true  0.6 0.8 false true  59.3
true  0.6 0.8 true  false 61.3
true  0.6 0.8 true  true  61.8
ROWS
