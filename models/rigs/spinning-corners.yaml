# Spinning sensors in three corners of a yard.
units:
  - {preset: os1-32, azimuth_window_deg: [-40, 40]}
  - {preset: vlp-16, position: [12, 8, 0.3]}
  - {preset: os1-64, position: [14, -7, 0.1]}
