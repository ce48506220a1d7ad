"""The manual still links here. The description of a machine is in `lightning_fastload/doctor/machine.py`."""
