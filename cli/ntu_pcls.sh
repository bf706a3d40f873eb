#!/usr/bin/env bash
# NTU-PCLs, the dataset of the order-prediction paper (section 4.1): NTU RGB+D 60 as 56,880 coloured
# point-cloud sequences. Add `--method quadratic` for the paper's own registration, its Eq. 5.
#
# Usage: cli/ntu_pcls.sh NTU [more flags for register]
# NTU holds the depth, video and skeletons of set-ups 1 to 17, zipped or not. Run it again to resume.
set -euo pipefail
usage="usage: $0 NTU [more flags for register]"
lidarsynth register --ntu "${1:?$usage}" --out data/ntu-pcls --plot "${@:2}"
