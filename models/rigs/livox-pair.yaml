# Two Livox sensors that face each other, nearly, across 20 m.
units:
  - preset: avia
  - {preset: mid-100, position: [20, 3, 0.3], yaw_deg: -170}
