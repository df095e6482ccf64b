"""The HTTP port: JSON calls, health, metrics and the console."""
