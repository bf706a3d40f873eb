#!/usr/bin/env bash
# The MSRAction3D cells of the order-prediction paper's Table 3, at the size for two cores and without
# NTU: pre-training uses our own depth-camera scans and the training subjects' unlabelled clips.
# models/order.md has the results.
#
# Usage: cli/order_msr.sh MSR [more flags for train]
set -euo pipefail
lidarsynth import msr "${1:?usage: $0 MSR [more flags for train]}" --out data/msr
lidarsynth scan --config "$(dirname "${BASH_SOURCE[0]}")/../models/depth_camera.yaml" --out data/camera
for plan in "meteornet 2500 12000" "minknet 1200 4000"; do
  read -r encoder order_steps action_steps <<<"$plan"
  runs=runs/order/msr/$encoder train=(--encoder "$encoder" --data data/msr "${@:2}")
  lidarsynth train order --steps "$order_steps" "${train[@]}" --data data/camera --out "$runs-order"
  lidarsynth train action --steps "$action_steps" "${train[@]}" --out "$runs-scratch"
  lidarsynth train action --steps "$action_steps" "${train[@]}" --out "$runs-pretrained" --init "$runs-order"
  lidarsynth eval "$runs-scratch" --data data/msr
  lidarsynth eval "$runs-pretrained" --data data/msr
done
