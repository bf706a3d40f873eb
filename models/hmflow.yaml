# The shipped HMFlow: lidarsynth train hmflow --config models/hmflow.yaml
# It continues from the weights that are installed; hmflow.md describes the run before it.
task: hmflow
init: hmflow
fresh: flow_scans.yaml
points: 192
size: {tokens: 48, width: 96, depth: 4, heads: 3, point_width: 48, refinements: 1, context_width: 48}
# An example is 4 frames, which are 3 pairs.
batch: 12
echo: 1
learning_rate: 0.001
weight_decay: 0.03
spin: 0.1
warp: 0.7
tilt: 45
cut: 0.15
thin: 0.1
validation_examples: 1500
steps: 2665
