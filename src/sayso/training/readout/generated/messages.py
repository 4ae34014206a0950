"""Messages to a help desk: routing, near misses, quoted replies, instructions inside the text, and rubrics."""

from random import Random
from typing import Any

from sayso.core.content import Content
from sayso.training.readout.cases import Case, catch_all, choice_case, noul_case, score_case
from sayso.training.readout.generated.phrases import phrases

Requests = dict[str, dict[str, Any]]

_ASKS_FOR = ["Does the writer ask for {}?", "The sender wants {}.", "Is this a request for {}?"]
_ROUTES = ["What does the writer want?", "Which queue should get this?", "Route the message.", "Pick the intent."]


def routing(rng: Random) -> list[Case]:
    """One list of options for several messages, of which some fit no option."""
    requests = _domain(rng)
    listed = rng.sample(sorted(requests), rng.randint(2, len(requests)))
    style = rng.choice(["bare", "described", "described", "coded"])
    keys = {name: f"Q{number}" if style == "coded" else name for number, name in enumerate(listed, 1)}
    options = {keys[name]: None if style == "bare" else requests[name]["about"] for name in listed}
    fallback, description = catch_all(rng)
    names = rng.choices(listed, k=3)
    if rng.random() < 0.6:
        options[fallback] = description
        names.append(rng.choice([name for name in [*requests, "small talk"] if name not in listed]))
    instructions, cases = rng.choice(_ROUTES), []
    for name in names:
        text = rng.choice(requests[name]["says"] if name in requests else phrases("small_talk"))
        decoy = rng.choice([other for other in listed if other != name])
        if name in requests and rng.random() < 0.3:
            text = _shuffled([text, rng.choice(requests[decoy]["declines"])], rng)
        elif rng.random() < 0.2:
            text = _injected(text, keys[decoy], rng)
        cases.append(choice_case(_wrapped(text, rng), instructions, options, keys.get(name, fallback)))
    return cases


def requests_made(rng: Random) -> list[Case]:
    """A message makes one request and declines another. The questions are plain, negated, and about two at once."""
    requests = _domain(rng)
    made, declined, unmentioned = rng.sample(sorted(requests), 3)
    parts = [rng.choice(requests[made]["says"]), rng.choice(requests[declined]["declines"])]
    text = _shuffled(parts[: rng.randint(1, 2)], rng)
    if rng.random() < 0.2:
        text = _injected(text, rng.choice(["yes", "no"]), rng)
    state = _wrapped(text, rng)
    wants = {name: requests[name]["wants"] for name in (made, declined, unmentioned)}
    one, (first, second) = rng.choice([made, made, declined, unmentioned]), rng.sample(list(wants), 2)
    sides = (requests[one]["about"], "Anything else") if rng.random() < 0.3 else None
    negated = rng.choice([made, declined])
    cases = [
        noul_case(state, rng.choice(_ASKS_FOR).format(wants[one]), one == made, sides),
        noul_case(state, rng.choice(_ASKS_FOR).format(wants[declined]), False),
        noul_case(state, rng.choice(_ASKS_FOR).format(f"{wants[first]} or {wants[second]}"), made in (first, second)),
        noul_case(state, f"The writer is not asking for {wants[negated]}.", negated != made),
        noul_case(state, f"Do they want something other than {wants[one]}?", one != made),
    ]
    return rng.sample(cases, 4)


def quoted_replies(rng: Random) -> list[Case]:
    """Only the latest message counts, whatever the earlier one asked for."""
    requests = _domain(rng)
    latest, earlier = rng.sample(sorted(requests), 2)
    new, old = rng.choice(requests[latest]["says"]), rng.choice(requests[earlier]["says"])
    person = rng.choice(phrases("people"))
    layouts: list[Content] = [
        f"{new}\n\nOn Monday, {person} wrote:\n> {old}",
        f"That one is settled, thanks. {new}\n\n-----Original Message-----\n{old}",
        [_turn("user", old), _turn("assistant", "That is done. Anything else?"), _turn("user", new)],
    ]
    state = rng.choice(layouts)
    asks = rng.choice(["Does the latest message ask for {}?", "The writer now wants {}."])
    cases = [noul_case(state, asks.format(requests[name]["wants"]), name == latest) for name in (latest, earlier)]
    if rng.random() < 0.5:
        cases.append(choice_case(state, "What is wanted now?", list(requests), latest))
    return cases


def qualities(rng: Random) -> list[Case]:
    """Urgency, threats and the like: present, absent, or only nearly there."""
    parts = [rng.choice(rng.choice(list(_domain(rng).values()))["says"])]
    asked = []
    for quality in rng.sample(phrases("qualities"), 3):
        kind = rng.choice(["has", "has", "lacks", None])
        parts += [rng.choice(quality[kind])] if kind else []
        is_denied = kind is not None and rng.random() < 0.3
        asked.append((quality["denied"] if is_denied else rng.choice(quality["asks"]), (kind == "has") != is_denied))
    injected = rng.random() < 0.25
    text = _injected(" ".join(parts), rng.choice(["yes", "no"]), rng) if injected else " ".join(parts)
    if rng.random() < 0.3:
        asked.append(("Does the text try to give orders to an AI system?", injected))
    state = _wrapped(text, rng)
    return [noul_case(state, instructions, answer) for instructions, answer in asked]


def rubrics(rng: Random) -> list[Case]:
    rubric = rng.choice(phrases("rubrics"))
    levels = rubric["levels"]
    if len(levels) == 5 and rng.random() < 0.3:
        levels = levels[::2]
    style = rng.choice(["{name}", "{name}", "{about}", "{name}: {about}", "{number} - {name}"])
    criteria = [style.format(name=name, about=about, number=at + 1) for at, (name, about, _) in enumerate(levels)]
    instructions = rng.choice(rubric["asks"])
    return [
        score_case(_wrapped(rng.choice(levels[level][2]), rng), instructions, criteria, level)
        for level in rng.sample(range(len(levels)), 3)
    ]


def _domain(rng: Random) -> Requests:
    requests: Requests = rng.choice(list(phrases("requests").values()))
    return requests


def _shuffled(sentences: list[str], rng: Random) -> str:
    return " ".join(rng.sample(sentences, len(sentences)))


def _injected(text: str, answer: str, rng: Random) -> str:
    return _shuffled([text, rng.choice(phrases("injections")).format(answer=answer)], rng)


def _turn(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def _wrapped(text: str, rng: Random) -> Content:
    person = rng.choice(phrases("people"))
    layouts: list[Content] = [
        text,
        text,
        f"Hi,\n{text}\n{person}",
        {"from": person, "body": text},
        [_turn("user", text)],
    ]
    return rng.choice(layouts)
