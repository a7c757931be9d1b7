"""The built-in task: English clauses and their translations into a made-up, verb-final language.

    the source:  red fox never follows dog near bird
    the target:  xof dero drib raen god swollof reven

Words are spelt backwards, adjectives follow their noun and agree with its class, and the place comes before
the object. Nothing but position marks who acts on whom, so a bag of words cannot translate a clause.
Nouns follow Zipf's law: as in real text, the rare ones leave a trained model something to learn.
"""

import random

from pyvox.studies.dose.corpus import Pair

CREATURES = (
    *("dog", "fox", "bird", "horse", "child", "judge", "baker", "pilot", "wolf", "mouse", "queen", "sailor"),
    *("cat", "goat", "crow", "tiger", "nurse", "guard", "thief", "poet", "bear", "snake", "king", "farmer"),
)
HOMES = ("", "sea", "hill", "town", "sand", "snow", "river", "night", "wood", "moon", "cave", "marsh")
NOUNS = tuple(home + creature for home in HOMES for creature in CREATURES)
NOUN_FREQUENCIES = tuple(1 / rank for rank in range(1, len(NOUNS) + 1))
ADJECTIVES = (
    "red",
    "old",
    "small",
    "brave",
    "tired",
    "young",
    "quiet",
    "wise",
    "tall",
    "lost",
    "kind",
    "pale",
)
VERBS = ("sees", "follows", "helps", "fears", "finds", "calls", "feeds", "warns", "meets", "hides")
ADVERBS = ("never", "often", "rarely")
PREPOSITIONS = ("near", "behind", "beside", "before")
CLASS_ENDINGS = "aou"


def _noun(rng: random.Random) -> str:
    return rng.choices(NOUNS, NOUN_FREQUENCIES)[0]


def _noun_phrase(rng: random.Random) -> tuple[list[str], list[str]]:
    noun = _noun(rng)
    if rng.random() < 0.5:
        return [noun], [noun[::-1]]
    adjective = rng.choice(ADJECTIVES)
    ending = CLASS_ENDINGS[NOUNS.index(noun) % len(CLASS_ENDINGS)]
    return [adjective, noun], [noun[::-1], adjective[::-1] + ending]


def _backwards(phrase: list[str]) -> list[str]:
    return [word[::-1] for word in reversed(phrase)]


def generate_pairs(count: int, seed: int = 0) -> list[Pair]:
    """Draw `count` clauses of 3 to 8 words, with repeats. Each has exactly one translation."""
    rng = random.Random(seed)
    pairs = []
    for _ in range(count):
        (agent, agent_translated), (patient, patient_translated) = _noun_phrase(rng), _noun_phrase(rng)
        action = [rng.choice(ADVERBS)] * (rng.random() < 0.5) + [rng.choice(VERBS)]
        place = [rng.choice(PREPOSITIONS), _noun(rng)] * (rng.random() < 0.5)
        source = agent + action + patient + place
        target = agent_translated + _backwards(place) + patient_translated + _backwards(action)
        pairs.append((tuple(source), tuple(target)))
    return pairs
