"""Bag generators: each turns an image into a bag. Their libraries are imported only when one runs."""

from mipl_runtime.generators.settings import (
    Generator,
    KMeansSeg,
    Row,
    Sbn,
    Sift,
    Timm,
    check_same_generator,
    parse_generator,
)

__all__ = ["Generator", "KMeansSeg", "Row", "Sbn", "Sift", "Timm", "check_same_generator", "parse_generator"]
