"""Problems whose data come from NumPy or SciPy, so that no default is tuned to one example."""
