"""What a job runs on: devices, the mesh, hosts, signals and the watchdog."""
