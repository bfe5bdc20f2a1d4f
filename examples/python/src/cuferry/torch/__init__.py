"""What cuferry adds to PyTorch's own interfaces. Importing this imports PyTorch."""

from ._offload import offload_activations
from ._stager import Stager

__all__ = ["Stager", "offload_activations"]
