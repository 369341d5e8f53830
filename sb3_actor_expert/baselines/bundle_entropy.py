"""The bundle entropy method of Amos, Xu and Kolter (2017), for a batch of problems at once."""

from collections.abc import Callable

import torch as th
import torch.nn.functional as F

NEWTON_STEPS = 2
LINE_SEARCH_DIGITS = 3


def entropy(x: th.Tensor) -> th.Tensor:
    """The binary entropy of points in [0, 1], summed over their last axis."""
    return -(th.xlogy(x, x) + th.xlogy(1 - x, 1 - x)).sum(dim=-1)


def minimize(f: Callable[[th.Tensor], th.Tensor], x: th.Tensor, n_rounds: int) -> th.Tensor:
    """
    Minimize ``f(x) - entropy(x)`` over [0, 1].

    Each round adds the tangent plane at the last point to a lower bound on f, and moves to that bound's minimizer.

    :param f: Convex. It maps points (problems, dimensions) to values (problems,).
    :param x: The points to start from
    :return: The best point that each problem visited
    """
    slopes, offsets, weights = x.new_zeros(x.shape[0], 0, x.shape[1]), x.new_zeros(x.shape[0], 0), x.new_ones(x.shape[0], 1)
    points, objectives = [], []
    for index in range(n_rounds):
        with th.enable_grad():
            value = f(x.requires_grad_())
            (slope,) = th.autograd.grad(value.sum(), x)
        x, value = x.detach(), value.detach()
        points.append(x)
        objectives.append(value - entropy(x))
        slopes = th.cat([slopes, slope.unsqueeze(1)], dim=1)
        offsets = th.cat([offsets, (value - (slope * x).sum(dim=1)).unsqueeze(1)], dim=1)
        if index > 0:
            weights = F.pad(weights, (0, 1))
            for _ in range(NEWTON_STEPS):
                weights = _newton_step(weights, slopes, offsets)
        x = _logits(weights, slopes).sigmoid()
    lowest, best = th.stack([*objectives, f(x) - entropy(x)]).min(dim=0)
    # A NaN objective gives a NaN point, and not an arbitrary one
    return th.stack([*points, x]).take_along_dim(best.view(1, -1, 1), dim=0)[0] + 0 * lowest[:, None]


def _logits(weights: th.Tensor, slopes: th.Tensor) -> th.Tensor:
    """The logits of the point that minimizes the weighted planes less the entropy."""
    return -(weights.unsqueeze(2) * slopes).sum(dim=1)


def _solve(matrices: th.Tensor, vectors: th.Tensor) -> th.Tensor:
    """Gauss-Jordan for tiny positive definite systems. Unlike ``torch.linalg``, it compiles into the surrounding graph."""
    system = th.cat([matrices, vectors.unsqueeze(2)], dim=2)
    rows = th.arange(vectors.shape[1], device=vectors.device).unsqueeze(1)
    for index in range(len(rows)):
        pivot_row = system[:, index, None] / system[:, index, index, None, None]
        system = th.where(rows == index, pivot_row, system - system[:, :, index, None] * pivot_row)
    return system[:, :, -1]


def _newton_step(weights: th.Tensor, slopes: th.Tensor, offsets: th.Tensor) -> th.Tensor:
    """One projected Newton step up the dual, b'w - sum softplus(-G'w), for the planes' weights w on the simplex."""
    logits = _logits(weights, slopes)
    x = logits.sigmoid().unsqueeze(1)
    heights = offsets + (slopes * x).sum(dim=2)

    # The heaviest plane absorbs the constraint that weights sum to 1. Unused planes that lie below it stay unused.
    planes = th.arange(weights.shape[1], device=weights.device)
    pivot = planes == weights.argmax(dim=1, keepdim=True)
    gradient = heights - (heights * pivot).sum(dim=1, keepdim=True)
    free = ~pivot & ((weights > 1e-6) | (gradient > 0))
    differences = (slopes - (slopes * pivot.unsqueeze(2)).sum(dim=1, keepdim=True)) * free.unsqueeze(2)
    hessian = ((differences * x * (1 - x)).unsqueeze(2) * differences.unsqueeze(1)).sum(dim=3)
    # Planes can outnumber the dimensions, which makes the Hessian singular
    damping = 1e-4 * (differences.square() * x * (1 - x)).sum(dim=2) + 1e-6
    direction = _solve(hessian + damping.unsqueeze(1) * (planes == planes.unsqueeze(1)), gradient * free)
    direction = th.where(weights > 1e-6, direction, direction.clamp(min=0))
    direction = direction - pivot * direction.sum(dim=1, keepdim=True)
    room = th.where(direction < 0, weights / -direction, 2.0).amin(dim=1, keepdim=True).clamp(max=2)
    return (weights + _line_search(logits, room * direction, slopes, offsets) * room * direction).clamp(min=0)


def _line_search(logits: th.Tensor, step: th.Tensor, slopes: th.Tensor, offsets: th.Tensor) -> th.Tensor:
    """The share of ``step`` that maximizes the dual. It must be precise: with steep planes the dual is nearly kinked."""
    logit_step, offset_step = _logits(step, slopes).unsqueeze(1), (step * offsets).sum(dim=1, keepdim=True)
    ticks = th.arange(1, 11, device=step.device)
    share = th.zeros_like(offset_step)
    for digit in range(1, LINE_SEARCH_DIGITS + 1):
        x = (logits.unsqueeze(1) + (share + ticks / 10**digit).unsqueeze(2) * logit_step).sigmoid()
        still_rising = offset_step > (x * logit_step).sum(dim=2)
        share = (share + still_rising.sum(dim=1, keepdim=True) / 10**digit).clamp(max=1)
    return share
