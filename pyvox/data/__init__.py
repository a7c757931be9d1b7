"""Posed RGB-D frames: read from scans, or generated."""
