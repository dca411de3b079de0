"""Random messages and policies. Nothing is assumed about what comes first, or about what follows what."""

import itertools

from tests.support.shapes import OTHER_SHAPES, SHAPES, ResponsesAsync, system

BUDGETS = (128, 300, 600, 1_000, 1_000, 2_000, 5_000)
_POLICY_CHOICES = [
    [{"budget": budget} for budget in BUDGETS],
    [
        {"target": target, "soft": soft, "urgent": urgent}
        for target, soft, urgent in ((0.01, 0.02, 0.02), (0.1, 0.2, 1), (0.4, 0.6, 0.8), (0.98, 0.99, 1), (0.05, 1, 1))
    ],
    [{"max_messages": most, "keep_messages": keep} for most, keep in ((2, 1), (2, None), (8, 3), (8, 7), (None, 5))],
    [{"blocking": True, "wait": 5}, {"wait": 0}],
    [{"auto": False}, {"idle": 3}],
    [{"keep_first_user": False}],
    [{"summary_tokens": 16}, {"summary_tokens": 300}],
    [{"overhead": 50}, {"overhead": 500}],
    [{"token_scale": scale} for scale in (0.25, 1.5, 8)],
    [{"preset": "review"}, {"preset": "companion", "budget": 2_000}],
]


def policy_changes(chance):
    """Sets or resets a few keys. Together with those set earlier they may be nonsense, which the daemon refuses."""
    changes = {}
    for choices in chance.sample(_POLICY_CHOICES, chance.randint(1, 3)):
        chosen = chance.choice(choices)
        changes |= chosen if chance.random() < 0.8 else dict.fromkeys(chosen)
    return changes


class Author:
    """Writes batches for one conversation. Each author has habits of its own, such as never writing as the user."""

    def __init__(self, chance, marked_text):
        self._chance, self._marked_text = chance, marked_text
        self._shapes = [shape() for shape in chance.sample(SHAPES, chance.choice((1, 1, 1, len(SHAPES))))]
        if chance.random() < 0.4:
            self._shapes = [chance.choice([*OTHER_SHAPES, ResponsesAsync])()]
        usual = {
            self._exchange: 6, self._user: 2, self._reply: 2, self._round: 4, self._calls: 1, self._results: 1,
            self._system: 0.5,
        }  # fmt: skip
        self._weights = {kind: weight * chance.choice((0, 1, 1, 5)) + 1e-6 for kind, weight in usual.items()}
        self._thinks = chance.choice((0, 0, 0.5, 1))
        self._numbers = itertools.count()
        self._unanswered = []

    def batch(self, pieces=1):
        kinds = self._chance.choices(list(self._weights), list(self._weights.values()), k=pieces)
        return [message for kind in kinds for message in kind(self._chance.choice(self._shapes))]

    def _text(self):
        words = self._chance.choices((None, 0, 8, 40, 120, 1_500), (0.3, 1, 4, 8, 3, 0.3))[0]
        return "" if words is None else self._marked_text(words)

    def _system(self, _):
        return [system(self._text()) | {"role": self._chance.choice(("system", "developer"))}]

    def _user(self, shape):
        return [shape.user(self._text(), image=self._chance.random() < 0.05)]

    def _reply(self, shape, calls=()):
        thinking = "Let me see." if self._chance.random() < self._thinks else None
        text = "" if calls and self._chance.random() < 0.5 else self._marked_text(self._chance.choice((5, 40, 120)))
        return shape.reply(text, [(id, {"path": "a"}) for id in calls], thinking, "sealed")

    def _exchange(self, shape):
        return self._user(shape) + self._reply(shape)

    def _calls(self, shape):
        first = 0 if self._chance.random() < 0.2 else 10 * next(self._numbers)  # some providers use ids again
        self._unanswered = [f"call_{first + at}" for at in range(self._chance.choice((1, 1, 2, 5)))]
        return self._reply(shape, self._unanswered)

    def _results(self, shape, count=1):
        """Of the last calls, however much was said since; or of no call at all."""
        ids, self._unanswered = self._unanswered[:count] or ["call_unknown"], self._unanswered[count:]
        results = [(id, self._text()) for id in ids]
        if len(shape.results(results)) == 1:  # they make one message, which has one mark
            results[1:] = [(id, text.partition(" ")[2]) for id, text in results[1:]]
        return shape.results(results, image=self._chance.random() < 0.05)

    def _round(self, shape):
        return self._calls(shape) + self._results(shape, len(self._unanswered))
