"""Keeps a PI-Desktop transcript's images in files beside it, and references to them in its lines."""
