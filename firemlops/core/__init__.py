"""General utilities with no knowledge of detection: files, images, settings and processes."""
