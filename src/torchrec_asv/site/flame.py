"""The layout of a differential flame graph."""

from dataclasses import dataclass

from torchrec_asv.core.explanation_records import Frame

NARROWEST = 0.004


@dataclass(frozen=True)
class Box:
    """A frame's place in the graph.

    `left` and `width` are shares of the graph. `heat` runs from -1, faster, to 1, slower.
    """

    frame: Frame
    depth: int
    left: float
    width: float
    heat: float


def flame_boxes(root: Frame) -> list[Box]:
    """Lays out the frames, parents first.

    A frame is as wide as on its slower side, so one that vanished still shows.
    """
    frames = [root]
    for frame in frames:
        frames += frame.children
    weights: dict[int, float] = {}
    for frame in reversed(frames):
        weights[id(frame)] = max(*frame.seconds, sum(weights[id(c)] for c in frame.children))
    total = weights[id(root)]
    if total <= 0:
        return []
    # Where nothing changed, the floor keeps noise from being painted as a finding.
    scale = max(total / 20, *(abs(frame.seconds[1] - frame.seconds[0]) for frame in frames))
    boxes, pending = [], [(root, 0, 0.0)]
    while pending:
        frame, depth, left = pending.pop()
        heat = (frame.seconds[1] - frame.seconds[0]) / scale
        boxes.append(Box(frame, depth, left, weights[id(frame)] / total, heat))
        placed = []
        for child in sorted(frame.children, key=lambda child: -weights[id(child)]):
            if (width := weights[id(child)] / total) >= NARROWEST:
                placed.append((child, depth + 1, left))
                left += width
        pending += reversed(placed)
    return boxes
