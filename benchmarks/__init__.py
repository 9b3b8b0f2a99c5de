"""Speed and memory. docs/performance.md has the current figures and the method."""
