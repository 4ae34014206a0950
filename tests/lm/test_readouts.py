"""Readouts are plans with no I/O, so a scripted model can show exactly what they ask and conclude."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import Choice, Noul, SystemOneClient
from sayso.config import Settings
from sayso.core.model import CheckedQuestion
from sayso.core.questions import Demonstration
from sayso.core.states import parse_state
from sayso.lm.prompts.verbalizers import verbalize
from sayso.lm.readouts.logits import Calibration, LogitReadout
from sayso.lm.readouts.shortlist import ShortlistReadout
from sayso.lm.reads import SimilarityRead
from sayso.models.local.measured import MEASURED_MODELS
from sayso.models.local.model import local_readout
from tests.support.models import SMOL, assert_matches_plain_pass
from tests.support.samples import TICKET

STATE = parse_state("x")
COUNTRIES = [
    "Argentina",
    "Brazil",
    "Canada",
    "Chile",
    "China",
    "Denmark",
    "Egypt",
    "France",
    "Germany",
    "Ghana",
    "Greece",
    "India",
    "Ireland",
    "Italy",
    "Japan",
    "Kenya",
    "Mexico",
    "Morocco",
    "Norway",
    "Peru",
    "Poland",
    "Portugal",
    "Spain",
    "Sweden",
    "Thailand",
    "Turkey",
    "Uruguay",
    "Vietnam",
]


def distinct(_, labels):
    return len(set(labels)) == len(labels)


def run(plan, respond):
    reads = []
    try:
        issued = next(plan)
        while True:
            reads += issued
            issued = plan.send([respond(read) for read in issued])
    except StopIteration as stop:
        return stop.value, reads


def with_position_bias(merits, bias):
    """A model that adds `bias` to whichever option is listed first."""

    def respond(read):
        first = read.prompt.turns[-1].content.partition("Options: ")[2].split(", ")[0]
        return {key: merits[key] + bias * (key == first) for key in read.verbalizers}

    return respond


def choose(keys, respond, **calibration):
    question = verbalize(Choice(criteria=dict.fromkeys(keys)), distinct)
    probabilities, reads = run(LogitReadout("q", question, (), False, Calibration(**calibration)).plan(STATE), respond)
    return dict(zip(keys, probabilities, strict=True)), reads


def test_a_close_call_is_read_both_ways_and_loses_its_position_bias():
    model = with_position_bias({"a": 0.0, "b": 0.3}, bias=1.0)
    (forward, reads), (backward, _) = choose("ab", model, close_call=2), choose("ba", model, close_call=2)
    assert len(reads) == 2
    assert forward == pytest.approx(backward)
    assert math.log(forward["b"] / forward["a"]) == pytest.approx(0.3)


def test_a_clear_call_is_read_once():
    assert len(choose("ab", with_position_bias({"a": 0.0, "b": 9.0}, bias=1.0), close_call=2)[1]) == 1


def test_probabilities_do_not_jump_where_the_second_read_begins():
    (before, twice), (after, once) = (
        choose("ab", with_position_bias({"a": merit, "b": 0}, bias=1), close_call=2) for merit in (1 - 1e-6, 1 + 1e-6)
    )
    assert (len(twice), len(once)) == (2, 1)
    assert before == pytest.approx(after, abs=1e-4)


def test_a_noul_is_calibrated():
    readout = LogitReadout("q", verbalize(Noul(), distinct), (), False, Calibration(noul_temperature=2, yes_bias=3))
    assert run(readout.plan(STATE), lambda _: {"true": 8.0, "false": 1.0})[0][0] == pytest.approx(0.881, abs=1e-3)


def test_examples_replace_the_correction_for_yes():
    examples = [Demonstration(STATE, "true"), Demonstration(STATE, "false")]
    readout = LogitReadout("q", verbalize(Noul(), distinct), examples, True, Calibration(yes_bias=3))
    assert run(readout.plan(STATE), lambda _: {"true": 3.0, "false": 1.0})[0][0] == pytest.approx(0.881, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "turns", "noul"),
    [({}, [6, 2], 0.832), ({"calibrate": False}, [6], 0.881), ({"prompt": "state_last"}, [6], 0.690)],
)
def test_a_calibrated_noul_is_read_with_its_examples_and_without(options, turns, noul):
    calibration = next(iter(MEASURED_MODELS.values())).calibration
    examples = [Demonstration(STATE, "true"), Demonstration(STATE, "false")]
    readout = local_readout("q", CheckedQuestion(Noul(), examples, ()), Settings(**options), calibration, distinct)
    seen = []

    def respond(read):
        seen.append(len(read.prompt.turns))
        return {"true": 3.0 if seen[-1] > 2 else 13.5, "false": 1.0}

    assert run(readout.plan(STATE), respond)[0][0] == pytest.approx(noul, abs=1e-3)
    assert seen == turns


@given(st.lists(st.sampled_from(["bad", "very bad", "so-so, really", "good", "very good"]), min_size=2, unique=True))
def test_a_reversed_rubric_mirrors_its_score(client, levels):
    questions = {"up": {"type": "score", "criteria": levels}, "down": {"type": "score", "criteria": levels[::-1]}}
    answers = client.system_one(TICKET, questions).answers
    assert answers["up"].score == pytest.approx(len(levels) - 1 - answers["down"].score, abs=1e-4)


def from_long_list(keys, favourites, examples=()):
    """The embedder ranks the options by name. The model likes the first of `favourites` that it is shown."""

    def respond(read):
        if isinstance(read, SimilarityRead):
            return {key: -rank / 1000 for rank, key in enumerate(sorted(read.candidates))}
        liked = next((key for key in favourites if key in read.verbalizers), None)
        return {key: 5.0 * (key == liked) for key in read.verbalizers}

    readout = ShortlistReadout("q", Choice(criteria=dict.fromkeys(keys)), examples, 1.0, distinct)
    probabilities, reads = run(readout.plan(STATE), respond)
    assert min(probabilities) > 0
    assert sum(probabilities) == pytest.approx(1)
    return keys[probabilities.index(max(probabilities))], reads


def test_the_model_decides_among_the_shortlist():
    choice, (_, read) = from_long_list(COUNTRIES, ["Chile"])
    assert (choice, list(read.verbalizers)) == ("Chile", [*COUNTRIES[:8], "none of these"])


@pytest.mark.parametrize("escape", ["none of these", "other"])
def test_an_option_that_the_embedder_missed_can_still_win(escape):
    assert from_long_list(COUNTRIES + ["other"] * (escape == "other"), ["Vietnam", escape])[0] == "Vietnam"


@pytest.mark.parametrize("key", ["other", "Not_applicable", "zz we do not handle this"])
def test_a_catch_all_can_win(key):
    assert from_long_list([*COUNTRIES, key], [key, "none of these"])[0] == key


def test_examples_reach_the_embedder_only_when_every_option_has_one():
    examples = [Demonstration(parse_state(f"from {name}"), name) for name in COUNTRIES]
    for given_examples, texts in [(examples[:3], ("Brazil",)), (examples, ("Brazil", "from Brazil"))]:
        similarity, labels = from_long_list(COUNTRIES, ["Chile"], given_examples)[1]
        assert similarity.candidates["Brazil"] == texts
        assert "Best option: Brazil" in [turn.content for turn in labels.prompt.turns]


def test_255_options_with_real_models(smol):
    keys = [
        f"{topic} in {country}"
        for topic in ["food", "sport", "music", "trains", "taxes", "weather", "law", "art", "war", "fish"]
        for country in COUNTRIES
    ][:255]
    state = "The meeting was long. " * 70 + "Then we talked about railways and locomotives in Japan."

    def ask(keys, **options):
        return smol.system_one(state, {"q": {"type": "choice", "criteria": dict.fromkeys(keys)}}, **options)

    forward, backward = ask(keys, diagnostics=True), ask(keys[::-1])
    assert "trains in Japan" in forward.diagnostics["q"][0].logits
    assert len(forward.answers["q"].probabilities) == 255
    assert forward.answers["q"].probabilities == pytest.approx(backward.answers["q"].probabilities, abs=1e-4)
    assert forward.answers["q"].choice == "trains in Japan"


def test_state_last_reads_a_long_list_whole_without_an_embedder():
    client = SystemOneClient(model=SMOL, prompt="state_last", embedder="./no/such/folder", device="cpu")
    question = {"q": {"type": "choice", "criteria": dict.fromkeys(COUNTRIES)}}
    response = client.system_one("Paris", question, diagnostics=True)
    assert list(response.diagnostics["q"][0].logits) == COUNTRIES
    assert_matches_plain_pass(SMOL, response)
