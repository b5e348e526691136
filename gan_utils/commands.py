"""The `train` and `sample` commands."""

import io
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.image import imsave
from torch import Tensor

from gan_utils import distributed
from gan_utils.checkpoint import FILE_NAME, load_generator, write_atomically
from gan_utils.data import load_images, to_pixels
from gan_utils.models import sample
from gan_utils.plots import tile, training_curves
from gan_utils.training import train

FAILED, INTERRUPTED = 2, 130
GRID, CURVES = "samples.png", "curves.png"
MOST_IN_A_GRID = 10_000


def _without_traceback(command: Callable[..., int]) -> Callable[..., int]:
    @wraps(command)
    def guarded(**options: Any) -> int:
        try:
            return command(**options)
        except (OSError, ValueError, FloatingPointError) as error:
            print(f"gan-utils: error: {error}", file=sys.stderr)
            return FAILED
        except KeyboardInterrupt:
            return INTERRUPTED

    return guarded


@_without_traceback
def train_command(*, out: Path, data: Path | None, **options: Any) -> int:
    out = out.expanduser()
    for name in (GRID, CURVES):
        if (out / name).exists() and not (out / FILE_NAME).exists():
            raise FileExistsError(f"{out / name} would be overwritten. Choose another folder.")
    run = train(data=load_images(data), out=out, **options)
    if distributed.rank() == 0:
        curves = io.BytesIO()
        training_curves(run.history).savefig(curves, format="png", dpi=150)
        write_atomically(out / CURVES, curves.getbuffer())
        write_atomically(out / GRID, _as_png(sample(run.generator, 100)))
        print(f"{run.step:,} steps in {run.seconds:.1f} s. In {out}: {FILE_NAME}, {GRID}, {CURVES}")
        if run.progress < 1:
            print("To carry on, run the same command with --resume.")
    return 0 if run.progress == 1 else INTERRUPTED


@_without_traceback
def sample_command(*, folder: Path | None, count: int, out: Path, seed: int) -> int:
    encode = {".png": _as_png, ".npy": _as_npy}.get(out.suffix.lower())
    if encode is None:
        raise ValueError(f"--out must end in .png (a grid) or .npy (an array), unlike {out.name}.")
    if encode is _as_png and count > MOST_IN_A_GRID:
        raise ValueError(f"A grid holds at most {MOST_IN_A_GRID:,} digits. For more, write .npy.")
    write_atomically(out.expanduser(), encode(sample(load_generator(folder), count, seed=seed)))
    print(f"Wrote {count:,} {'digit' if count == 1 else 'digits'} to {out}")
    return 0


def _as_png(images: Tensor) -> bytes:
    content = io.BytesIO()
    imsave(content, tile(images).numpy(), format="png", cmap="gray", vmin=-1, vmax=1)
    return content.getvalue()


def _as_npy(images: Tensor) -> bytes:
    content = io.BytesIO()
    np.save(content, np.concatenate([to_pixels(part).numpy() for part in images.split(1000)]))
    return content.getvalue()
