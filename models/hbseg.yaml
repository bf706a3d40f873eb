# The shipped HBSeg has the weights of pose.yaml's run. This continues from them, and selects by mIoU:
# lidarsynth train hbseg --config models/hbseg.yaml
task: hbseg
init: hbseg
fresh: scans.yaml
echo: 2
batch: 48
learning_rate: 0.0025
weight_decay: 0.03
validation_examples: 3000
steps: 5000
