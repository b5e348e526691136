"""Cut the bundled sample from all of MNIST: the first 10,000 training digits, unchanged.

python gan_utils/assets/make_mnist_sample.py MNIST_FOLDER
"""

import gzip
import struct
import sys

from gan_utils.data import ASSETS, load_mnist, to_pixels

COUNT = 10_000

if __name__ == "__main__":
    images, labels = load_mnist(sys.argv[1])
    files = {"images-idx3": to_pixels(images[:COUNT]), "labels-idx1": labels[:COUNT].byte()}
    for kind, values in files.items():
        header = struct.pack(f">4B{values.dim()}I", 0, 0, 8, values.dim(), *values.shape)
        content = gzip.compress(header + values.numpy().tobytes(), mtime=0)
        (ASSETS / "mnist" / f"train-{kind}-ubyte.gz").write_bytes(content)
