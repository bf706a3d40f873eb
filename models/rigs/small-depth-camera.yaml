# A coarse depth camera: after sampling, the networks see it much as they do a fine one.
width: 200
height: 150
fov_deg: 60
rate: 15
max_range: 6
range_sigma: 0.008
