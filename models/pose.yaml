# The last stage of the shipped pose and HBSeg: lidarsynth train pose --config models/pose.yaml
# It continues from the weights that are installed; pose.md describes the stages before it.
task: pose
init: pose
encoder: joint-transformer
fresh: scans.yaml
echo: 2
points: 256
size: {tokens: 64, width: 96, depth: 6, heads: 3, point_width: 48, decoder_depth: 2}
batch: 48
learning_rate: 0.0025
weight_decay: 0.03
holdout: false
validation_examples: 300
steps: 5000
