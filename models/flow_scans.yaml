# The fresh scans that the shipped HMFlow learns from. Each entry of `mix` is laid over the settings
# above it. assets/README.md says how to get CMU's motions; `bvh: []` selects the built-in ones.
bvh: ../assets/cmu
# These subjects were captured at 60 Hz, but their files state 120 Hz.
rate_overrides: {"74_*": 60, "84_*": 60, "75_*": 60, "87_*": 60, "88_*": 60, "89_*": 60, "106_*": 60, "141_*": 60, "143_*": 60}
views: 2
clip_frames: 8
mount: {height: [0.5, 2.4], tilt_deg: 4, moving: 0.1}
clothing: {thickness: [0.0, 0.045], hair: [0.0, 0.04]}
props:
  probability: 0.3
  kinds: [backpack, bag, box, umbrella, suitcase, stick, cart, bicycle]
surroundings: {probability: 0.25, margin: [0.0, 0.3]}

mix:
  # The default sensor, at 10 to 30 Hz.
  - {share: 28}
  - {share: 9, bvh: []}
  - {share: 3, bvh: [], actions: [lie, fall, crouch, seated, cycle, wheelchair], distance: [3, 15]}
  - {share: 3, rate: 20, columns: 1024, distance: [2.5, 14]}
  - {share: 2, rate: 30, distance: [4, 16], noise: {range_scale: 0.5}}

  # Other spinning sensors, near and far, and with dark clothes or worse noise.
  - share: 9
    sensor: &dense [os0-128, os1-64, os2-64, os2-128, hdl-64e, vls-128, pandar64, waymo-64, vlp-32c]
    distance: [5, 28]
  - {share: 3, sensor: *dense, distance: [4, 22], bvh: []}
  - share: 4
    sensor: [vlp-16, hdl-32e, xt32, os1-32, os1-32-g, os0-64, os0-32, rigs/car-roof.yaml]
    distance: [2, 14]
  - share: 2
    sensor: *dense
    distance: [4, 16]
    rate: 15
    noise: {range_scale: 2, dropout: 0.35, grazing_dropout: 0.7, stray: 0.3}
    occlusion: {probability: 0.4, share: [0.1, 0.6]}
    surroundings: {probability: 0.5, margin: [0.0, 0.6], clutter: 0.7}
  - {share: 2, sensor: [ideal-128, os1-128, hdl-64e], distance: [3, 20], clean: true}

  # People so near that the field of view cuts them.
  - share: 3
    sensor: [os1-128, os1-64, os0-128, hdl-32e, vlp-16, xt32]
    distance: [1.8, 6]
    partial_views: 0.7
    columns: 1024
    mount: {height: [0.4, 2.1], tilt_deg: 10}

  # Crops from crowds, with parts of the neighbours and of the scenery.
  - {share: 3, people: [8, 16], views: 1, distance: [2.5, 14], columns: 1024, crop: {margin: 0.15}}
  - share: 2
    people: [8, 16]
    views: 1
    bvh: []
    distance: [2.5, 14]
    columns: 1024
    crop: {margin: 0.15}

  # Livox, alone and fused. A lone Mid-40 crosses a person with about six lines a frame.
  - {share: 11, sensor: mid-40, distance: [4, 18]}
  - {share: 3, sensor: mid-40, distance: [4, 18], bvh: []}
  - {share: 3, sensor: &livox [avia, mid-100], distance: [4, 20]}
  - {share: 1, sensor: *livox, distance: [3, 12], rate: 20, bvh: []}
  - {share: 1, sensor: mid-360, distance: [2, 6], mount: {height: [0.2, 1.0]}}
  - {share: 1, sensor: os1-mid-100, distance: [5, 22]}
  - share: 4
    sensor:
      - rigs/livox-ring.yaml
      - rigs/livox-pair.yaml
      - rigs/livox-corner.yaml
      - rigs/spinning-corners.yaml
    distance: [5, 13]

  # Depth cameras.
  - share: 2
    sensor: rigs/small-depth-camera.yaml
    distance: [2.2, 4.5]
    mount: {height: [0.7, 1.6]}
  - share: 1
    sensor: rigs/small-depth-camera.yaml
    distance: [2.2, 4.5]
    rate: 30
    bvh: []
    mount: {height: [0.7, 1.6]}
