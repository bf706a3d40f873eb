#!/usr/bin/env bash
# Table 4 of UniPVU-Human: fine-tuning on a share of HuCenLife's labels. At 20, 30, 50 and 100% the
# paper has 44.9, 46.4, 49.5 and 55.8 from scratch, and 51.0, 53.8, 57.3 and 61.8 when pre-trained.
# We have not run it on HuCenLife.
#
# Usage: cli/unipvu_table4.sh HUCENLIFE [more flags for train]
set -euo pipefail
data=data/hucenlife runs=runs/unipvu
lidarsynth import hucenlife "${1:?usage: $0 HUCENLIFE [more flags for train]}" --out $data
train=(--preset paper --data $data "${@:2}")
lidarsynth train stencoder "${train[@]}" --out $runs/pretrained
for share in 0.2 0.3 0.5 1; do
  lidarsynth train action "${train[@]}" --fraction $share --out $runs/table4/scratch-$share
  lidarsynth train action "${train[@]}" --fraction $share --out $runs/table4/pretrained-$share \
    --init $runs/pretrained
  for start in scratch pretrained; do
    lidarsynth eval $runs/table4/$start-$share --data $data
  done
done
