# Scans that resemble MSRAction3D, to pre-train on in NTU's place: one person near a depth camera.
sensor: rigs/small-depth-camera.yaml
distance: [2.5, 3.5]
mount: {height: [0.8, 1.3]}
props: {probability: 0}
occlusion: {probability: 0}
surroundings: {probability: 0}
clip_frames: 48
