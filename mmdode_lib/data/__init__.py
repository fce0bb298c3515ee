"""From files and tables to individuals. Only `dataset` is imported at once, as pandas is slow."""

from .dataset import Data

__all__ = ["Data"]
