"""The cache of fits (jobs.py), and the workers that fill it (sweeps.py)."""

from cmlib.fits.jobs import Job, train
from cmlib.fits.sweeps import train_all

__all__ = ["Job", "train", "train_all"]
