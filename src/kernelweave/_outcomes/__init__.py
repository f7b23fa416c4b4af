"""What is predicted: classes, numbers, survival, clusters or nothing."""
