"""Where the kernel matrices of the training rows live."""
