"""The layout of a truncated signature: a term per word, by length and then in lexicographic order."""

from collections.abc import Iterator

MAX_DEPTH = 32


def count_terms(channels: int, depth: int) -> int:
    """The number of words of length 1 to `depth`: Signatory's `signature_channels`."""
    return sum(channels**level for level in range(1, depth + 1))


def get_term_index(word: tuple[int, ...], channels: int) -> int:
    """The index of a word's term in a signature."""
    index = 0
    for letter in word:
        index = index * channels + letter + 1
    return index - 1


def list_lyndon_words(channels: int, depth: int) -> list[tuple[int, ...]]:
    """The words that precede all their own rotations. They index a logsignature."""

    def generate_by_duval() -> Iterator[tuple[int, ...]]:
        word = [-1]
        while word:
            word[-1] += 1
            yield tuple(word)
            word = (word * depth)[:depth]
            while word and word[-1] == channels - 1:
                word.pop()

    return sorted(generate_by_duval(), key=len)
