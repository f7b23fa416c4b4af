"""What is optimised at fixed kernel weights."""
