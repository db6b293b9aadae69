"""Bag generators: each turns an image into a bag. Their libraries are imported only when one runs."""
