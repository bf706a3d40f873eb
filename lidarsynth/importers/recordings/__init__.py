"""Streamed readers of recordings: ROS bags, MCAP, Velodyne pcap and directories of sweeps."""
