"""Figures. They are made without pyplot, so they need no display and leave no global state."""

import math

from matplotlib.figure import Figure
from torch import Tensor


def digit_grid(images: Tensor, *, columns: int | None = None, title: str | None = None) -> Figure:
    """Draw images (N, 1, H, W) in [-1, 1] as one grid, square unless `columns` is given."""
    count, _, height, width = images.shape
    columns = columns or math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    tiles = images.new_full((rows * columns, height, width), -1.0)
    tiles[:count] = images.detach()[:, 0]
    sheet = tiles.view(rows, columns, height, width).transpose(1, 2).reshape(rows * height, -1)
    figure = Figure(figsize=(columns * 0.5, rows * 0.5 + 0.3 * bool(title)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(sheet.cpu(), cmap="gray", vmin=-1, vmax=1)
    axes.set_axis_off()
    axes.set_title(title or "")
    return figure
