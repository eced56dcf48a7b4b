"""The stored records of images, verdicts and collected frames."""
