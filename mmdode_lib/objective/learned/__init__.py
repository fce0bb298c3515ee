"""The kernel that the default fit learns from the model. `objective` is the place to start."""
