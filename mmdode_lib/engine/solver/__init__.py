"""Solve a model for many individuals, with forward sensitivities or the adjoint."""
