"""What is predicted: classes, numbers or nothing."""
