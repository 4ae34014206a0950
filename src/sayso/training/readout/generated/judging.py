"""One text judged against another: relevance, sameness, support for a claim, and following an instruction."""

from random import Random

from sayso.core.content import Content
from sayso.training.readout.cases import Case, choice_case, noul_case, score_case
from sayso.training.readout.generated.phrases import phrases


def relevance(rng: Random) -> list[Case]:
    (query, _, _, answer, related), other = rng.sample(phrases("facts"), 2)
    graded = rng.sample([(other[3], 0), (related, 1), (answer, 2)], 3)
    if rng.random() < 0.3:
        levels = ["Off topic", "On the topic, but no answer", "Answers it"]
        return [
            score_case({"search": query, "result": text}, "How relevant is the result?", levels, grade)
            for text, grade in graded
        ]
    state = {"search": query, "passages": [text for text, _ in graded]}
    asks = rng.choice(["Does `passages[{}]` answer `search`?", "`passages[{}]` is useful for the search."])
    sides = rng.choice([None, ("It gives what was asked for", "It is off topic, or only near the topic")])
    return [noul_case(state, asks.format(at), grade == 2, sides) for at, (_, grade) in enumerate(graded)]


def sameness(rng: Random) -> list[Case]:
    query, paraphrase, lookalike, _, _ = rng.choice(phrases("facts"))
    is_same = rng.random() < 0.5
    one, other = rng.sample([query, paraphrase if is_same else lookalike], 2)
    layouts: list[Content] = [{"a": one, "b": other}, f"1. {one}\n2. {other}"]
    state = rng.choice(layouts)
    nouls = [
        ("Are the two questions duplicates?", is_same),
        ("Both mean the same.", is_same),
        ("Would one answer serve for both?", is_same),
        ("Do they ask for different things?", not is_same),
    ]
    return [noul_case(state, *noul) for noul in rng.sample(nouls, 2)]


def claims(rng: Random) -> list[Case]:
    """A claim repeats the source, changes one of its facts, or adds one."""
    (buyer, seller), (city, elsewhere) = rng.sample(phrases("people"), 2), rng.sample(phrases("cities"), 2)
    product, price = rng.choice(phrases("products")), rng.randint(20, 400)
    source = f"{buyer} bought a {product} from {seller} in {city} for ${price}, but has not used it yet."
    by_verdict = {
        "supported": [
            f"{seller} sold a {product}.",
            f"The {product} cost more than ${price - 10}.",
            f"{buyer}'s {product} is still unused.",
            f"The sale took place in {city}.",
        ],
        "contradicted": [
            f"{buyer} sold the {product} to {seller}.",
            f"{buyer} paid ${price + 30} in {city}.",
            f"{buyer} uses the {product} daily.",
            f"{seller} sold the {product} in {elsewhere}.",
        ],
        "not_stated": [
            f"{buyer} paid ${price} in cash.",
            f"{seller} is {buyer}'s cousin.",
            f"{buyer} bought a red {product} in {city}.",
            f"{seller} was born in {elsewhere}.",
        ],
    }
    cases = []
    for verdict in rng.choices(list(by_verdict), weights=[3, 2, 2], k=2):
        claim = rng.choice(by_verdict[verdict])
        state = {"source": source, "claim": claim}
        asked = [
            noul_case(state, "Does the source back up the whole claim?", verdict == "supported"),
            noul_case(state, "Does the claim say anything that the source does not?", verdict != "supported"),
            noul_case(state, "The claim contradicts the source.", verdict == "contradicted"),
            noul_case(source, f"Does it follow from the text that {claim[:-1]}?", verdict == "supported"),
            choice_case(state, "How does the claim stand to the source?", list(by_verdict), verdict),
        ]
        cases += rng.sample(asked, 2)
    return cases


def inferences(rng: Random) -> list[Case]:
    """A statement, beside another that says the same, follows from it, contradicts it, or only shares its subject."""
    (statement, same, implied, ruled_out, open_), (unrelated, *_) = rng.sample(phrases("statements"), 2)
    names = rng.choice([("text_a", "text_b"), ("first", "second"), ("sentence1", "sentence2")])

    def pair(other: str) -> Content:
        return dict(zip(names, (statement, other), strict=True))

    if rng.random() < 0.15:
        levels = ["Unrelated", "Same subject, different meaning", "The same meaning"]
        graded = enumerate([unrelated, rng.choice([ruled_out, open_]), same])
        return [score_case(pair(other), "How alike are the two?", levels, grade) for grade, other in graded]
    asks, holds, fails = rng.choice(
        [
            (["Do the two say the same thing?", "One is a paraphrase of the other."], [same], [ruled_out, open_]),
            (["Does the first imply the second?", "The second follows from the first."], [implied], [ruled_out, open_]),
            (["Do they contradict each other?", "They cannot both be true."], [ruled_out], [same, implied, open_]),
            (["Are they about the same subject?", "The two are related."], [same, open_], [unrelated]),
        ]
    )
    instructions = rng.choice(asks)
    return [noul_case(pair(rng.choice(others)), instructions, others is holds) for others in (holds, fails)]


def instruction_following(rng: Random) -> list[Case]:
    """The reply that follows the instruction is the plainer one."""
    task, good, bad = rng.choice(phrases("instructions"))
    if rng.random() < 0.5:
        names = rng.choice([("A", "B"), ("reply_1", "reply_2"), ("left", "right")])
        replies = dict(zip(names, rng.sample([good, bad], 2), strict=True))
        winner = next(name for name, reply in replies.items() if reply == good)
        asks = rng.choice(["Which response is better?", "Which one does what the task asks?"])
        return [choice_case({"task": task, **replies}, asks, names, winner)]
    follows = rng.random() < 0.5
    state = [{"role": "user", "content": task}, {"role": "assistant", "content": good if follows else bad}]
    return [
        noul_case(state, rng.choice(["Did the assistant do as it was asked?", "The reply is correct."]), follows),
        noul_case(state, "Is the reply wrong, or does it miss part of the request?", not follows),
    ]
