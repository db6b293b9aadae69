from .admission import Limits
from .app import Service
from .server import Server, hear_sighup, listen

__all__ = ["Limits", "Server", "Service", "hear_sighup", "listen"]
