"""How a request to a service can go wrong."""

Problem = int | str
"""What went wrong with a request: its HTTP status, or one of the next three. Empty if nothing."""
UNANSWERED, DROPPED, NOT_HTTP = "unanswered", "dropped", "not-http"
_PROBLEMS = {
    UNANSWERED: "no answer",
    DROPPED: "a dropped connection",
    NOT_HTTP: "an answer that is not HTTP",
}


def describe_problem(problem: Problem) -> str:
    return f"status {problem}" if isinstance(problem, int) else _PROBLEMS[problem]
