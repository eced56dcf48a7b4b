"""Everything that a camera needs: `Detector`, `CameraPipeline`, safe zones and video sources."""
