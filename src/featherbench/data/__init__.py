"""Sources of images, the decoded store, and splits."""
