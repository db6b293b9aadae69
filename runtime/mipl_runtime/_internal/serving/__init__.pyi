from .admission import STALL_SECONDS, Admission
from .app import Service

__all__ = ["STALL_SECONDS", "Admission", "Service"]
