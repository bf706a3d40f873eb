# Three Livox sensors round a spot 7 m ahead of the first, as in a capture studio.
units:
  - preset: mid-40
  - {preset: mid-40, position: [10.5, 6.1, 0.2], yaw_deg: -120}
  - {preset: avia, position: [10.5, -6.1, -0.2], yaw_deg: 120}
