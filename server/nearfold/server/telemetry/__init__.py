"""The statistics that each process publishes, and their sum as Prometheus metrics."""
