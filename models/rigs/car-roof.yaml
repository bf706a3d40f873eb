# Two spinning sensors, one above the other.
units:
  - preset: vlp-32c
  - {preset: vlp-32c, position: [0, 0, -0.12], roll_deg: 180}
