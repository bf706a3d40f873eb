#!/usr/bin/env bash
# Table 1 of UniPVU-Human (Xu et al., CVPR 2024): action recognition on HuCenLife, at the published
# size and schedule. The paper has a class-mean accuracy of 61.8. We have not run it on HuCenLife.
#
# Usage: cli/unipvu_table1.sh HUCENLIFE [more flags for train, such as --devices 4 --set batch=64]
# The batch is for each device. Run it again to resume.
set -euo pipefail
data=data/hucenlife runs=runs/unipvu
lidarsynth import hucenlife "${1:?usage: $0 HUCENLIFE [more flags for train]}" --out $data
lidarsynth train stencoder --preset paper --data $data --out $runs/pretrained "${@:2}"
lidarsynth train action --preset paper --data $data --init $runs/pretrained --out $runs/action "${@:2}"
lidarsynth eval $runs/action --data $data
