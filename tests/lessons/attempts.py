"""Ways to write down a learner's attempt, as a change to the code in the notebook itself."""

from dataclasses import dataclass


@dataclass
class Attempt:
    base: str | None
    edits: tuple[str, ...]
    says: str  # a part of the feedback that this attempt must get

    def source(self, exercise):
        if self.base is None:
            return self.edits[0]
        text = getattr(exercise, self.base)
        for old, new in zip(self.edits[::2], self.edits[1::2], strict=True):
            assert old in text, f"the {self.base} of {exercise.id} no longer holds {old!r}"
            text = text.replace(old, new)
        return text


def starter(*old_then_new, says=""):
    return Attempt("starter", old_then_new, says)


def solution(*old_then_new, says=""):
    return Attempt("solution", old_then_new, says)


def code(source, says=""):
    return Attempt(None, (source,), says)
