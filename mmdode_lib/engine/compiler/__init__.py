"""From a PyTorch function to vectorised machine code: trace, differentiate, emit."""
