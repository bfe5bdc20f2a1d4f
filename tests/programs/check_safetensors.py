"""Runs the safetensors example, whose path is the argument, and opens its file from Python."""

import subprocess
import sys
import tempfile
from pathlib import Path

SKIPPED = 4

try:
    import numpy as np
    from safetensors.numpy import load_file
except ImportError as missing:
    print(missing)
    sys.exit(SKIPPED)

with tempfile.TemporaryDirectory() as directory:
    path = Path(directory) / "modèle final.safetensors"
    subprocess.run([sys.argv[1], path], check=True)
    tensors = load_file(path)

shapes = {"embedding": (4001, 768), "layer.bias": (1, 768), "layer.weight": (768, 768)}
assert tensors.keys() == shapes.keys()
for number, (name, shape) in enumerate(shapes.items()):
    expected = number + np.arange(np.prod(shape)).reshape(shape) % 1021 / 1024
    np.testing.assert_array_equal(tensors[name], expected.astype(np.float32), strict=True)
