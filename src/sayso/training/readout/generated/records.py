"""Facts that can be looked up or compared: amounts, dates, policies, paths into JSON and numbered options."""

from datetime import date, timedelta
from random import Random

from sayso.core.content import Content
from sayso.training.readout.cases import Case, catch_all, choice_case, noul_case, score_case
from sayso.training.readout.generated.phrases import phrases


def amounts(rng: Random) -> list[Case]:
    person, product = rng.choice(phrases("people")), rng.choice(phrases("products"))
    amount = rng.randint(8, 99) * rng.choice([1, 3, 7, 45])
    budget, quantity = _other_number(amount, rng), rng.randint(1, 12)
    layouts: list[Content] = [
        f"{person} ordered {quantity} x {product} for ${amount:,} in all. The budget was ${budget:,}.",
        {"item": product, "quantity": quantity, "total": amount, "budget": budget},
        f"Budget: {budget} USD\nItem: {product} (qty {quantity})\nTotal due: {amount}.00 USD",
    ]
    state, limit, count = rng.choice(layouts), _other_number(amount, rng), rng.randint(2, 10)
    low, high = sorted([_other_number(amount, rng), _other_number(amount, rng)])
    nouls = [
        (f"Is the total {rng.choice(['over', 'more than', 'at least'])} ${limit}?", amount > limit),
        (f"The total is {rng.choice(['under', 'below', 'no more than'])} ${limit}.", amount < limit),
        (f"Is the total between ${low} and ${high + 1}?", low <= amount <= high + 1),
        ("Does the order exceed the budget?", amount > budget),
        ("The order is within budget.", amount < budget),
        (f"Were {count} or more units ordered?", quantity >= count),
    ]
    cases = [noul_case(state, *noul) for noul in rng.sample(nouls, 3)]
    if rng.random() < 0.4:
        bands = ["Under $100", "$100 to $499", "$500 or more"]
        cases.append(score_case(state, "How large is the total?", bands, (amount >= 100) + (amount >= 500)))
    return cases


def dates(rng: Random) -> list[Case]:
    due = date(2021, 1, 1) + timedelta(days=rng.randrange(2000))
    done, other = (due + timedelta(days=rng.choice([-1, 1]) * rng.choice([2, 5, 12, 45, 100, 400])) for _ in range(2))
    style = rng.choice(["{0:%Y-%m-%d}", "{0.day} {0:%B %Y}", "{0:%b} {0.day}, {0.year}"])
    thing, verb = rng.choice([("invoice", "paid"), ("parcel", "delivered"), ("report", "submitted")])
    layouts: list[Content] = [
        f"The {thing} was due on {style.format(due)}. It was {verb} on {style.format(done)}.",
        {"type": thing, verb: style.format(done), "due": style.format(due)},
    ]
    state, month = rng.choice(layouts), rng.choice([done, done, due, other])
    nouls = [
        (f"Was the {thing} {verb} late?", done > due),
        (f"The {thing} was {verb} on time.", done < due),
        (f"Was it due before {style.format(other)}?", due < other),
        (f"Is the due date later than {style.format(other)}?", due > other),
        (f"Was it {verb} in {month:%B}?", done.month == month.month),
        (f"Was it {verb} within 30 days of the due date, either way?", abs((done - due).days) <= 30),
    ]
    cases = [noul_case(state, *noul) for noul in rng.sample(nouls, 3)]
    if rng.random() < 0.3:
        answer = "late" if done > due else "early"
        cases.append(choice_case(state, f"When was it {verb}?", ["early", "on_the_day", "late"], answer))
    return cases


def policies(rng: Random) -> list[Case]:
    """A policy has two or three conditions, and at most one is broken or goes unmentioned."""
    policy, limit = rng.choice(phrases("policies")), rng.choice([10, 14, 20, 30, 60])
    rule, fact = policy["limit"]
    within, beyond = rng.randint(2, limit - 1), rng.randint(limit + 1, 3 * limit)
    numeric = [rule.format(limit=limit), fact.format(value=within), fact.format(value=beyond)]
    conditions = rng.sample([numeric, *policy["conditions"]], rng.randint(2, 3))
    verdict = rng.choice(["approve", "approve", "reject", "reject", "ask"])
    facts = [met for _, met, _ in conditions[1:]]
    facts += {"approve": [conditions[0][1]], "reject": [conditions[0][2]], "ask": []}[verdict]
    rules = [rule for rule, _, _ in rng.sample(conditions, len(conditions))]
    text = f"We allow {policy['subject']} only if {' and '.join(rules)}."
    case = " ".join(rng.sample(facts, len(facts)))
    layouts: list[tuple[Content, str]] = [
        ({"policy": text, "case": case}, ""),
        (f"Policy: {text}\nCase: {case}", ""),
        (case, f"{text} "),
    ]
    state, opening = rng.choice(layouts)
    options = {"approve": "Every condition is met", "reject": "A condition is broken", "ask": "A fact is missing"}
    decision = choice_case(state, f"{opening}What should be done?", options, verdict)
    if verdict == "ask":
        return [decision, noul_case(state, f"{opening}Is every condition shown to be met?", False)]
    allowed = rng.choice(["Is this allowed?", "Should it be approved?", "The case complies with the policy."])
    refused = rng.choice(["Does this break the policy?", "Must it be refused?"])
    cases = [
        noul_case(state, opening + allowed, verdict == "approve"),
        noul_case(state, opening + refused, verdict == "reject"),
    ]
    return cases + ([decision] if rng.random() < 0.4 else [])


def paths(rng: Random) -> list[Case]:
    people, cities = rng.sample(phrases("people"), 2), rng.sample(phrases("cities"), 2)
    statuses, products = ["paid", "shipped", "cancelled"], rng.sample(phrases("products"), 3)
    status_of, verified = rng.choices(statuses, k=2), [rng.random() < 0.5, rng.random() < 0.5]
    state = {
        "buyer": {"name": people[0], "city": cities[0], "verified": verified[0]},
        "seller": {"name": people[1], "city": cities[1], "verified": verified[1]},
        "orders": [{"item": item, "status": status} for item, status in zip(products, status_of, strict=False)],
    }
    index, city, product = rng.randrange(2), rng.choice(cities), rng.choice(products)
    party, status = ("buyer", "seller")[index], rng.choice([*statuses, status_of[index]])
    nouls = [
        (f"Is `{party}.city` {city}?", cities[index] == city),
        (f"Does the {party} live outside {city}?", cities[index] != city),
        (f"`{party}.verified` is true.", verified[index]),
        (f"Is the {party} unverified?", not verified[index]),
        ("Are both parties verified?", all(verified)),
        (f"Is `orders[{index}].status` {status}?", status_of[index] == status),
        (f"Is `orders[{index}]` for a {product}?", products[index] == product),
        (f"Is any order {status}?", status in status_of),
        (f"None of the orders is for a {product}.", product not in products[:2]),
        ("Do `orders[0]` and `orders[1]` have the same status?", status_of[0] == status_of[1]),
    ]
    cases = [noul_case(state, *noul) for noul in rng.sample(nouls, 5)]
    return [*cases, choice_case(state, f"What became of the {products[index]}?", statuses, status_of[index])]


def numbered_options(rng: Random) -> list[Case]:
    """Options that differ in a digit or two."""
    thing, start = rng.choice(["ticket", "room", "order", "build"]), rng.randint(10, 9000)
    *listed, unlisted = rng.sample(range(start, start + 15), rng.randint(4, 8))
    style = rng.choice(["{thing} {number}", "{thing}_{number}", "#{number}"])
    keys = {number: style.format(thing=thing, number=number) for number in listed}
    options: dict[str, str | None] = dict.fromkeys(keys.values())
    fallback, description = catch_all(rng)
    meant = rng.sample(listed, 2)
    if rng.random() < 0.5:
        options[fallback] = description
        meant.append(unlisted)
    cases = []
    for number in meant:
        decoy = rng.choice([each for each in listed if each != number])
        texts = [f"Please check {thing} {number}.", f"I meant {number}, not {decoy}.", f"Any news on no. {number}?"]
        cases.append(choice_case(rng.choice(texts), f"Which {thing} is meant?", options, keys.get(number, fallback)))
    return cases


def _other_number(number: int, rng: Random) -> int:
    return round(number * rng.choice([0.3, 0.6, 0.85, 1.2, 1.6, 3]))
