"""The demo: two pipeline runs and a simulated review, on synthetic images."""
