"""What the lessons in notebooks/ call: a module for each, and the parts that they share."""

from cputune.course.racing import race, thread_counts
from cputune.course.sweeps import outcome
from cputune.course.turns import take_turns

__all__ = ["outcome", "race", "take_turns", "thread_counts"]
