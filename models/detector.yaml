# The shipped detector: lidarsynth train detector --config models/detector.yaml
task: detector
fresh: detector_scenes.yaml
# A sweep gives 192 proposals, of which a step verifies 24, so it can be repeated often. With many
# loader processes, lower `echo` and raise `steps`.
echo: 40
steps: 15000
