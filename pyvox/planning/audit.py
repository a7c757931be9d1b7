"""The record of what was read and why, and the checks on it."""

import enum
from collections.abc import Sequence
from typing import Literal, NamedTuple


class AuditError(RuntimeError):
    """Something was read that should not have been, or the budget was not spent exactly."""


class Purpose(enum.StrEnum):
    FREE_INPUT = "FREE_INPUT"
    REQUEST_DEPTH = "REQUEST_DEPTH"
    ORACLE_TEACHER_ONLY = "ORACLE_TEACHER_ONLY"
    QUERY_CAMERA_TEACHER_ONLY = "QUERY_CAMERA_TEACHER_ONLY"
    SEALED_QUERY_EVALUATION = "SEALED_QUERY_EVALUATION"


class Read(NamedTuple):
    role: Literal["context", "candidate", "query"]
    field: Literal["color", "camera", "depth", "reprojection"]
    frame: int | None  # Position in the role; None is all of them.
    purpose: Purpose


_TEACHER_READS = {
    ("context", "depth", Purpose.ORACLE_TEACHER_ONLY),
    ("candidate", "depth", Purpose.ORACLE_TEACHER_ONLY),
    ("query", "camera", Purpose.QUERY_CAMERA_TEACHER_ONLY),
    ("query", "depth", Purpose.SEALED_QUERY_EVALUATION),
}


def audit_rule(reads: Sequence[Read], budget: int) -> None:
    """Raise unless these are the reads of a deployable rule that spent exactly `budget`."""
    requested: set[int | None] = set()
    for read in reads:
        if read.role == "candidate" and read.field == "depth":
            legal = read.purpose == Purpose.REQUEST_DEPTH and read.frame not in requested
            requested.add(read.frame)
        else:
            hidden = read.role == "candidate" and read.field == "reprojection" and read.frame not in requested
            legal = read.purpose == Purpose.FREE_INPUT and read.role != "query" and not hidden
        if not legal:
            raise AuditError(f"a rule may not make this read: {read}")
    if len(requested) != budget:
        raise AuditError(f"the rule requested {len(requested)} frames, but its budget was {budget}")


def audit_teacher(reads: Sequence[Read]) -> None:
    for read in reads:
        if (read.role, read.field, read.purpose) not in _TEACHER_READS:
            raise AuditError(f"the teacher may not make this read: {read}")
