"""Long studies and timings. ``docs/performance.md`` says how to run them."""
