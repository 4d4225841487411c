"""The rows of the GPU benchmark."""
