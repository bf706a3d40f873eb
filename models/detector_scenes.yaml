# The fresh scenes that the shipped detector learns from. Each entry of `mix` is laid over the
# settings above it. assets/README.md says how to get CMU's motions.
# Creating a crowd costs more than scanning it, so each gives four sweeps, far apart in time.
clip_frames: 4
rate: 2.5
people: [15, 40]
distance: [2, 28]
mount: {height: [0.6, 2.4], tilt_deg: 4, moving: 1, speed: [0.6, 2.0]}
crowd: {groups: 0.6}
clothing: {thickness: [0.0, 0.05], hair: [0.0, 0.04]}
props:
  probability: 0.4
  kinds: [backpack, bag, box, umbrella, suitcase, stick, cart, bicycle]
beam: {skew: false}
intensity: false

mix:
  # Streets, from a vehicle or a robot.
  - share: 5
    sensor: &dense [hdl-64e, hdl-64e, pandar64, os1-64, os2-64, vlp-32c, waymo-64, os1-128]
    environment: [street, street, square, park]
    distance: [3, 36]
  - {share: 3, sensor: *dense, bvh: ../assets/cmu}
  - share: 2
    sensor: *dense
    noise: {range_scale: 2, dropout: 0.25, grazing_dropout: 0.7, stray: 0.3, threshold_scale: 4}
  - {share: 3, sensor: &sparse [vlp-16, vlp-16, hdl-32e, xt32, os1-32, os0-64], distance: [1.5, 16]}

  # Dense crowds.
  - share: 2
    sensor: [os1-64, os0-128, hdl-64e, vlp-32c]
    people: [40, 70]
    distance: [1.5, 12]
    crowd: &standing {groups: 0.9, weights: {stand: 45, cycle: 1, wheelchair: 1, lie: 0.5}}
  - share: 2
    sensor: *sparse
    people: [20, 50]
    distance: [1, 8]
    mount: {height: [0.5, 1.8], speed: [0.3, 1.0]}
    crowd: *standing

  # Livox, and sensors that look down from a pole.
  - {share: 2, sensor: [mid-100, avia, mid-40], rate: 10, clip_frames: 2, people: [5, 20]}
  - share: 0.7
    sensor: mid-360
    rate: 10
    clip_frames: 2
    people: [8, 20]
    distance: [1.5, 9]
    mount: {height: [0.3, 1.2]}
  - share: 1
    sensor: [os1-64, os0-64, xt32]
    people: [10, 30]
    distance: [3, 22]
    mount: {height: [2.5, 3.4], pitch_deg: 20, moving: 0}
    clip_frames: 2
