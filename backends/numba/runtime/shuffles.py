"""Transposition of a square of native vectors, by shuffles that are each one instruction."""

from collections.abc import Iterator

from .emitter import Value


def _stages(vector: Value) -> Iterator[tuple[list[int], list[int]]]:
    """For each stage, the lanes of a pair of vectors that make up its even half and its odd half.

    Shuffles are cheap within 128 bits, or of whole groups of 128 bits, so each level is unzipped on its own.
    """
    count, group = vector.count, 128 // vector.width
    for unit, span in ((1, group), (group, count)):
        even = [
            source + base + offset + lane
            for base in range(0, count, span)
            for source in (0, count)
            for offset in range(0, span, 2 * unit)
            for lane in range(unit)
        ]
        for _ in range((span // unit).bit_length() - 1):
            yield even, [lane + unit for lane in even]


def _unzip(vectors: list[Value], lanes: list[int]) -> list[Value]:
    return [a.shuffle(lanes, b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]


def transpose(vectors: list[Value]) -> list[Value]:
    for even, odd in _stages(vectors[0]):
        vectors = _unzip(vectors, even) + _unzip(vectors, odd)
    return vectors


def sum_each(vectors: list[Value]) -> Value:
    """The vector whose lane i is the pairwise sum of vectors[i]."""
    for even, odd in _stages(vectors[0]):
        vectors = [a + b for a, b in zip(_unzip(vectors, even), _unzip(vectors, odd), strict=True)]
    return vectors[0]
