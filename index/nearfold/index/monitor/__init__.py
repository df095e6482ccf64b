"""The live monitor: it samples answers, audits them by exact search, and steers effort."""
