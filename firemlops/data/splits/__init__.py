"""Groups related images, and assigns each group to a split."""
