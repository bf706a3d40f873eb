# The fresh scans that the shipped weights learn from. Each entry of `mix` is laid over the settings
# above it. assets/README.md says how to get CMU's motions.
bvh: ../assets/cmu
# These subjects state 120 Hz, and play at double speed at that rate.
rate_overrides: {"74_*": 60, "84_*": 60, "75_*": 60, "87_*": 60, "88_*": 60, "89_*": 60, "106_*": 60, "141_*": 60, "143_*": 60}
views: 2
clip_frames: 12
mount: {height: [0.5, 2.4], tilt_deg: 4, moving: 0.1}
clothing: {thickness: [0.0, 0.045], hair: [0.0, 0.04]}
props:
  probability: 0.35
  kinds: [backpack, bag, box, umbrella, suitcase, stick, cart, bicycle]
surroundings: {probability: 0.3, margin: [0.0, 0.3]}
# Most entries have no stray returns. They all lie behind the body, which is too easy a cue to its side.
noise: {stray: 0}

mix:
  # The default sensor, at 10 to 30 Hz.
  - {share: 11}
  - {share: 9, noise: {stray: 0.05}}
  - {share: 6, bvh: []}
  - {share: 4, bvh: [], actions: [lie, fall], distance: [3, 12]}
  - {share: 4, rate: 20, columns: 1024, distance: [2.5, 14]}
  - {share: 3, rate: 30, distance: [4, 16], noise: {range_scale: 0.5}}

  # Other spinning sensors, near and far, and with dark clothes or worse noise.
  - share: 12
    sensor: &dense [os0-128, os1-64, os2-64, os2-128, hdl-64e, vls-128, pandar64, waymo-64, vlp-32c]
    distance: [5, 30]
  - {share: 7, sensor: *dense, distance: [4, 22], bvh: [], props: {probability: 0.5}}
  - share: 5
    sensor: &sparse [vlp-16, hdl-32e, xt32, os1-32, os1-32-g, os0-64, os0-32, rigs/car-roof.yaml]
    distance: [2, 14]
  - {share: 3, sensor: *sparse, distance: [2, 12], bvh: [], rate: 20}
  - share: 4
    sensor: *dense
    distance: [4, 16]
    rate: 15
    noise: {range_scale: 2, dropout: 0.35, grazing_dropout: 0.7, stray: 0.3}
    occlusion: {probability: 0.4, share: [0.1, 0.6]}
    surroundings: {probability: 0.5, margin: [0.0, 0.6], clutter: 0.7}
  - {share: 3, sensor: [ideal-128, os1-128, hdl-64e], distance: [3, 20], clean: true}
  - share: 2
    sensor: [os0-128, os1-64, xt32]
    distance: [2.5, 10]
    mount: {height: [2.5, 5.0], pitch_deg: 25}

  # People so near that the field of view cuts them, as from a robot or a head-worn sensor.
  - share: 7
    sensor: [os1-128, os1-64, os0-128, hdl-32e, vlp-16, xt32]
    distance: [1.5, 7]
    partial_views: 1
    columns: 1024
    mount: {height: [0.4, 2.1], tilt_deg: 10}
    noise: {range_scale: 1.5}

  # Crops from crowds, with parts of the neighbours and of the scenery.
  - {share: 4, people: [8, 16], distance: [2.5, 12], columns: 1024, sensor: [os1-128, os1-64], bvh: []}
  - {share: 3, people: [8, 16], distance: [2.5, 10], columns: 1024, crop: {margin: 0.3}}

  # Livox, alone and fused.
  - {share: 5, sensor: &livox [mid-40, avia, mid-100], distance: [4, 22]}
  - {share: 2, sensor: *livox, distance: [3, 12], rate: 20, bvh: []}
  - {share: 2, sensor: mid-360, distance: [2, 6], mount: {height: [0.2, 1.0]}}
  - {share: 2, sensor: os1-mid-100, distance: [5, 22]}
  - share: 6
    sensor: &around
      - rigs/livox-ring.yaml
      - rigs/livox-pair.yaml
      - rigs/livox-corner.yaml
      - rigs/spinning-corners.yaml
    distance: [5, 13]
  - {share: 3, sensor: *around, distance: [5, 13], rate: 20, bvh: [], noise: {dropout: 0.3}}

  # Depth cameras.
  - {share: 1, sensor: kinect-v2, views: 1, clip_frames: 6}
  - {share: 3, sensor: rigs/small-depth-camera.yaml, distance: [2.2, 4.5], mount: {height: [0.7, 1.6]}}
  - share: 3
    sensor: rigs/small-depth-camera.yaml
    distance: [2.2, 4.5]
    rate: 30
    bvh: []
    mount: {height: [0.7, 1.6]}
