"""What only the chapters need: the study, its plots and explorers, the exercises and the claims."""
