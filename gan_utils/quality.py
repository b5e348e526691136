"""How good are generated digits? A small classifier, trained on real ones, is the judge."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from gan_utils.data import ASSETS, check_digits, load_images


@dataclass(frozen=True)
class Quality:
    """What `measure_quality` found. docs/performance.md has reference values."""

    distance: float  # Fréchet distance to real digits in the classifier's features; lower is better
    legible: float  # share of images that the classifier names with more than 90% certainty
    rarest_digit: float  # share of the least frequent digit: about 0.09 if real, 0 after a collapse
    novelty: float  # how far from the nearest training digit: about 1 for new digits, 0 for copies


def measure_quality(images: Tensor) -> Quality:
    """Judge images (N, 1, 28, 28) in [-1, 1] against the 10,000 bundled digits.

    Few images make the distance larger, so compare equal counts; 5,000 is the usual one.
    """
    check_digits(images)
    if len(images) < 2:
        raise ValueError("A distance between distributions needs at least 2 images.")
    images = images.detach().float().cpu()
    features = _features(images)
    certainty, digit = _classifier()[-1](features).softmax(1).max(1)
    real_features, real_spacing = _reference()
    return Quality(
        distance=frechet_distance(features, real_features),
        legible=(certainty > 0.9).float().mean().item(),
        rarest_digit=digit.bincount(minlength=10).min().item() / len(images),
        novelty=_distances(images[:500], _real()).amin(1).median().item() / real_spacing,
    )


def nearest_digits(images: Tensor) -> Tensor:
    """For each image, the bundled digit that is closest to it, pixel by pixel."""
    check_digits(images)
    parts = images.detach().float().cpu().split(500)
    return _real()[torch.cat([_distances(part, _real()).argmin(1) for part in parts])]


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """The squared Wasserstein-2 distance between Gaussians fitted to two sets of rows."""
    a, b = a.double(), b.double()
    cov_a, cov_b = a.T.cov(), b.T.cov()
    values, vectors = torch.linalg.eigh(cov_a)
    root_a = vectors * values.clamp(min=0).sqrt() @ vectors.T
    shared = torch.linalg.eigvalsh(root_a @ cov_b @ root_a).clamp(min=0).sqrt().sum()
    shift = (a.mean(0) - b.mean(0)).square().sum()
    return (shift + cov_a.trace() + cov_b.trace() - 2 * shared).clamp(min=0).item()


def new_classifier() -> nn.Sequential:
    """The judge, untrained. The input of its last layer is what "features" means here."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2, padding=2),  # 14 x 14
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),  # 7 x 7
        nn.ReLU(),
        nn.Conv2d(32, 48, 3, stride=2, padding=1),  # 4 x 4
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(48 * 4 * 4, 64),
        nn.ReLU(),
        nn.Linear(64, 10),
    )


@cache
def _classifier() -> nn.Sequential:
    with torch.random.fork_rng(devices=[]):  # measuring must not move a training run's stream
        classifier = new_classifier()
    classifier.load_state_dict(torch.load(ASSETS / "classifier.pt", weights_only=True))
    return classifier.requires_grad_(False)


@cache
def _real() -> Tensor:
    return load_images()


@cache
def _reference() -> tuple[Tensor, float]:
    """The real digits' features, and the usual distance from one to its nearest neighbour."""
    distances = _distances(_real()[:500], _real()).fill_diagonal_(torch.inf)
    return _features(_real()), distances.amin(1).median().item()


def _features(images: Tensor) -> Tensor:
    return torch.cat([_classifier()[:-1](part) for part in images.split(500)])


def _distances(a: Tensor, b: Tensor) -> Tensor:
    return torch.cdist(a.flatten(1), b.flatten(1))
