"""Measurement planning: colour and cameras are free, depth has a budget. Which frames deserve a reading?"""

from pyvox.planning.audit import AuditError, Purpose, Read
from pyvox.planning.choose import choose_frames
from pyvox.planning.environment import MeasurementEnv, Rule, run_rule
from pyvox.planning.pool import Pool
from pyvox.planning.rules import RULES
from pyvox.planning.teacher import Teacher

__all__ = [
    "RULES",
    "AuditError",
    "MeasurementEnv",
    "Pool",
    "Purpose",
    "Read",
    "Rule",
    "Teacher",
    "choose_frames",
    "run_rule",
]
