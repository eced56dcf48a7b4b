"""The detectors' networks and losses."""
