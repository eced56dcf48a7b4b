"""One function for each stage of dvc.yaml, and the warm-start policy."""
