from .noise import Noise
from .ranks import ALONE, Ranks, joined_ranks
from .step import HostStep, Step, bags_per_step, in_chunks, to_device

__all__ = [
    "ALONE",
    "HostStep",
    "Noise",
    "Ranks",
    "Step",
    "bags_per_step",
    "in_chunks",
    "joined_ranks",
    "to_device",
]
