"""Train the pretrained generator: the default recipe on the bundled digits, only for longer.

python gan_utils/assets/make_generator.py
"""

from gan_utils import checkpoint, measure_quality, sample, train
from gan_utils.data import ASSETS

STEPS = 30_000

if __name__ == "__main__":
    generator = train(steps=STEPS, seed=0, device="cpu").generator
    print(measure_quality(sample(generator, 5000)))
    checkpoint.write(ASSETS / "generator.pt", {"generator": checkpoint.pack(generator)})
