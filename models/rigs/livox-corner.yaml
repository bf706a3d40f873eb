# Two Livox sensors at right angles.
units:
  - preset: mid-40
  - {preset: avia, position: [8, -8, 0], yaw_deg: 90}
