#!/usr/bin/env bash
# Table 2 of the order-prediction paper: retrieval on NTU-PCLs. Its top 1 is 51.1 for the pre-trained
# sparse ResNet and 49.1 for MeteorNet. It does not say what its "scratch" rows are, so this gives
# random weights and chance. We have not run it on NTU.
#
# Usage: cli/order_table2.sh, after order_table1.sh
set -euo pipefail
for encoder in minknet meteornet; do
  lidarsynth retrieve runs/order/$encoder --data data/ntu-pcls --plot runs/order/$encoder/neighbours.png
done
