"""The default scene model: keyframes, reprojected into a view and completed by a small network."""
