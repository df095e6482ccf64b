"""The query pipeline: retrieve, score and select. It runs on any `Reader`."""
