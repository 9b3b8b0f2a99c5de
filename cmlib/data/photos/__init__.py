"""Photos: reading them, the backbones that look at them, and the features that come out."""
