"""Why a sweep came out as it did, in at most three sentences, each from a measurement."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cputune.models.tabular.facts import ENGINES_FACT, TIMES_FACT
from cputune.records.header import BASELINE
from cputune.records.load import SERVICE
from cputune.records.summary import Effect, Row, Summary
from cputune.records.verdict import interval_text
from cputune.settings.axes import label
from cputune.settings.axis import OWN_MODEL_LESSON
from cputune.units import duration

MAX_SENTENCES = 3
# Two identical processes can differ by about this much, so a smaller effect explains nothing.
NOTICEABLE = 1.06
# Counters are noisier than times: one is mentioned when it halves, from a level that costs time.
COUNTER_RATIO, LEAST_PER_CALL = 2.0, 1.0
LEAST_THROTTLED = 0.05

BACKENDS_LESSON, QUEUES_LESSON, PROFILE_LESSON = 8, 9, 10
LESSONS = {
    1: "Why timings lie",
    2: "Threads",
    3: "Affinity",
    4: "Packed GEMM",
    5: "Fusion",
    6: "Runtimes",
    7: "Your own model",
    8: "Precision and backends",
    9: "Queues and tails",
    10: "Where the time goes",
}


@dataclass(frozen=True, slots=True)
class Why:
    sentences: tuple[str, ...]
    lesson: int = 1
    """The key in LESSONS of the one that explains the largest effect."""

    def __str__(self) -> str:
        return " ".join(self.sentences)


def _reversed(effect: Effect) -> Effect:
    assert effect.reference is not None
    return replace(
        effect,
        value=effect.reference,
        reference=effect.value,
        speedup=1 / effect.speedup,
        least=1 / effect.most,
        most=1 / effect.least,
        low=effect.high and 1 / effect.high,
        high=effect.low and 1 / effect.low,
    )


def _is_noticeable(effect: Effect) -> bool:
    return max(effect.speedup, 1 / effect.speedup) >= NOTICEABLE


def _is_clear(effect: Effect) -> bool:
    """Whether its interval excludes no effect, and every pair of rows points the same way."""
    if not (effect.low and effect.high and _is_noticeable(effect)):
        return False
    return min(effect.low, effect.least) > 1 or max(effect.high, effect.most) < 1


def _behind(summary: Summary, row: Row) -> list[Effect]:
    """For each of the row's settings, its largest gain that showed in every pair."""
    found: dict[str, Effect] = {}
    for effect in summary.effects:
        own = row.configuration.get(effect.axis)
        if own is None or effect.backend not in (None, row.configuration.get("backend")):
            continue
        towards = _reversed(effect) if own == effect.reference else effect
        if towards.value == own and towards.speedup > 1 and _is_clear(towards):
            found.setdefault(effect.axis, towards)
    return list(found.values())


def _told(summary: Summary, effect: Effect) -> str:
    before = "your setting" if effect.reference is None else effect.reference
    deed = f"Setting {label({effect.axis: effect.value})} in place of {before}"
    if effect.value is True and effect.reference is False:
        deed = summary.axis(effect.axis).label or deed
    assert effect.low is not None
    assert effect.high is not None
    interval = interval_text(effect.low, effect.high)
    return f"{deed} gave {effect.speedup:.2f}x (95% interval {interval})."


def _converted(summary: Summary, row: Row) -> list[str]:
    """What another backend made of a whole model. No axis shows that, as it always does both."""
    backend, facts = row.launches[0].options.get("backend"), row.readback and row.readback.facts
    if not (backend and facts) or summary.header.workload.flops is not None:  # that is one layer
        return []
    if ENGINES_FACT in facts:
        engines = f" Its trees run on {facts['implementation']}." if TIMES_FACT in facts else ""
        return [f"The drop-in checks its input once, and skips the libraries' validation.{engines}"]
    fused = "" if facts.get("fusions", "none") == "none" else ", and fuses neighbouring operations"
    return [f"{backend} sees the whole model, so it packs the weights once{fused}."]


def _counters(row: Row, baseline: Row, who: str) -> Iterator[str]:
    if (held := baseline.throttled or 0) >= max(LEAST_THROTTLED, 2 * (row.throttled or 0)):
        yield (
            f"The CPU quota held the baseline back for {held:.2f} s in each second, "
            f"and {who} for {row.throttled or 0:.2f} s."
        )
    for name, before, after in (
        ("Context switches", baseline.switches, row.switches),
        ("Page faults", baseline.faults, row.faults),
    ):
        if before and after is not None and before >= max(LEAST_PER_CALL, COUNTER_RATIO * after):
            yield f"{name} per call fell from {before:,.1f} to {after:,.1f}."


def _cpu_time(row: Row, baseline: Row, who: str) -> list[str]:
    if not (row.cpu_seconds and baseline.cpu_seconds):
        return []
    return [
        f"Over all its threads, a call uses {duration(row.cpu_seconds)} of CPU time with {who}, "
        f"against {duration(baseline.cpu_seconds)} with your current settings."
    ]


def explain(summary: Summary) -> Why:
    verdict, baseline = summary.verdict, summary.rows[BASELINE]
    if verdict.candidate is None and baseline.profile:
        return Why((f"The time is spent {baseline.profile.in_words()}.",), PROFILE_LESSON)
    if verdict.candidate is None:
        return Why(("No alternative was measured, so there is nothing to explain.",))
    row = summary.rows[verdict.candidate]
    converted: list[str] = []
    who = "the winner" if verdict.improved else "the best alternative"
    gains = (row.speedup or 0) >= NOTICEABLE and (row.low or 0) > 1
    if verdict.improved or (verdict.outcome != "keep" and gains):
        effects, converted = _behind(summary, row)[:2], _converted(summary, row)
        sentences = [*converted, *(_told(summary, effect) for effect in effects)] or [
            "The measurements do not single out one setting as the cause."
        ]
        sentences += _counters(row, baseline, who)
    elif row.speedup and row.low is None:
        effects, sentences = [], ["Too little was measured to name a cause."]
    else:
        # No confirmed gain backs these, and the largest of many effects may be one unlucky process.
        effects = [e for e in summary.effects if _is_clear(e) and e.is_repeated][:1]
        sentences = [_told(summary, effect) for effect in effects]
        if summary.effects and not any(map(_is_noticeable, summary.effects)):
            sentences = [f"No single setting moved the result by more than {NOTICEABLE - 1:.0%}."]
        sentences = sentences or ["No single setting was shown to matter by more than chance."]
    sentences += _cpu_time(row, baseline, who)
    lesson = summary.axis(effects[0].axis).lesson if effects else 1
    if converted:
        lesson = BACKENDS_LESSON
    elif summary.header.workload.kind == SERVICE:
        lesson = QUEUES_LESSON
    return Why(tuple(sentences[:MAX_SENTENCES]), lesson if lesson in LESSONS else OWN_MODEL_LESSON)
