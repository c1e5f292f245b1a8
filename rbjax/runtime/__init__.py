"""Where and when batches run: devices, threads, saved work and other machines."""
