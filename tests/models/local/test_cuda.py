"""Tiny models on a CUDA card, against the plain float32 pass on the CPU. `make test-cuda` runs these."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel

from sayso import BackendError, Choice, InvalidRequestError, ModelLoadError, Noul, SystemOneClient, fit
from sayso.config import Settings
from sayso.lm.heads import read_readout
from sayso.models.local.pytorch import hidden
from sayso.models.local.pytorch.embedder import Embedder
from tests.models.local.test_architectures import PACKED, RECURRENT, UNLISTED, runner
from tests.models.local.test_images import COLOUR, llava, part, plain, showing  # noqa: F401
from tests.models.local.test_learned_readout import deeper
from tests.support.models import (
    SMOL,
    TINY_SHAPE,
    WINDOW,
    assert_matches_plain_pass,
    plain_logits,
    probabilities,
    tokenizer_of,
)
from tests.support.readouts import plain_logit, save_random_readout
from tests.support.samples import QUESTIONS, TICKET, URGENT, random_questions, random_state, random_text
from tests.support.tickets import QUESTIONS as TICKET_QUESTIONS
from tests.support.tickets import tickets

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")]

# Of a probability. float16 runs the same code as bfloat16, and rounds little enough to show one wrong key.
TOLERANCES = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 0.05}
LONG_LIST = {"q": Choice(instructions="Which?", criteria=[f"topic {number}" for number in range(30)])}
GIGABYTE = 2**30

each_precision = pytest.mark.parametrize("precision", TOLERANCES)


def on_card(model, precision="float16", **options):
    return SystemOneClient(model=model, device="cuda", precision=precision, **options)


def check(client, states, questions=QUESTIONS):
    """Returns the last response."""
    for response in client.system_one_many(states, questions, diagnostics=True):
        assert_matches_plain_pass(client.settings.model, response, TOLERANCES[client.settings.precision])
    return response


def with_every_expert(config):
    """Rounding can change which experts a token goes to, and the answer then jumps."""
    return config | {"num_experts_per_tok": 4} if "num_experts_per_tok" in config else config


@pytest.fixture(scope="module")
def windowed(make_tiny):
    return make_tiny("qwen3", **PACKED["qwen3"], max_position_embeddings=8192)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model("bert", **TINY_SHAPE)).save_pretrained(folder)
    tokenizer_of(SMOL).save_pretrained(folder)
    return str(folder)


def held_bytes():
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_allocated()


@contextmanager
def spare_memory(spare_bytes):
    """Limits this process's allocator, and takes nothing from the card."""
    held_bytes()
    total = torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + spare_bytes) / total)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@contextmanager
def full_memory():
    """Also fills the gaps in what the allocator already holds."""
    with spare_memory(0):
        filling = []
        for size in (2**20, 2**14, 1):
            with suppress(torch.OutOfMemoryError):
                while True:
                    filling.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        yield


@each_precision
@pytest.mark.parametrize(
    ("model_type", "config"),
    [*PACKED.items(), ("granitemoehybrid", PACKED["granitemoehybrid"] | {"num_local_experts": 0})],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_packed_architectures_cold_and_from_the_cache(make_tiny, model_type, config, precision):
    with on_card(make_tiny(model_type, **with_every_expert(config)), precision, step_tokens=45) as client:
        assert runner(client).packs
        check(client, [TICKET, "Late parcel"])
        assert check(client, [TICKET + " Thanks."]).usage.cached_tokens > 2 * WINDOW


@each_precision
@pytest.mark.parametrize("model_type", sorted((RECURRENT | UNLISTED).keys() - {"phimoe"}))
def test_snapshot_architectures_cold_and_from_the_cache(make_tiny, model_type, precision):
    config = with_every_expert((RECURRENT | UNLISTED)[model_type])
    with on_card(make_tiny(model_type, **config), precision, step_tokens=40) as client:
        assert not runner(client).packs
        check(client, [TICKET, "Late parcel"])
        assert check(client, [TICKET + " Thanks."]).usage.cached_tokens > WINDOW


@pytest.mark.parametrize("model_type", ["mixtral", "phimoe", "qwen3_moe"])
def test_tokens_go_to_the_right_experts(make_tiny, model_type):
    with on_card(make_tiny(model_type, **(PACKED | UNLISTED)[model_type]), "float32") as client:
        check(client, [TICKET, "Late parcel"])


@each_precision
@pytest.mark.parametrize("step_tokens", [1, 7, 50, 4096])
def test_random_requests_with_a_cache_that_keeps_evicting(windowed, precision, step_tokens):
    random = Random(step_tokens)
    with on_card(windowed, precision, step_tokens=step_tokens, cache_bytes=60_000) as client:
        for _ in range(6):
            questions = random_questions(random, with_examples=True)
            response = client.system_one(questions=questions, diagnostics=True, **random_state(random))
            assert_matches_plain_pass(windowed, response, TOLERANCES[precision])


@each_precision
def test_a_row_alone_and_among_a_hundred_others(windowed, precision):
    states = [random_text(Random(seed), 12) for seed in range(101)]
    with on_card(windowed, precision, cache_bytes=0) as client:
        together = list(client.system_one_many(states, QUESTIONS))
        for row in range(0, 101, 10):
            alone = probabilities(client.system_one(states[row], QUESTIONS))
            assert probabilities(together[row]) == pytest.approx(alone, abs=TOLERANCES[precision])


@pytest.mark.parametrize("model_type", ["llama", "mixtral"])
def test_reasoning_writes_a_likeliest_token_at_every_step(make_tiny, model_type):
    model = make_tiny(model_type, **with_every_expert(PACKED[model_type]))
    with on_card(model, reasoning={"budget_tokens": 5}) as client:
        chosen, logits = [], runner(client).logits

        def note_choices(outputs, branches):
            results = logits(outputs, branches)
            chosen.extend((branch.tokens, each.likeliest_token) for branch, each in zip(branches, results, strict=True))
            return results

        runner(client).logits = note_choices
        client.system_one(TICKET, QUESTIONS)
    written = [(plain_logits(model, tokens), token) for tokens, token in chosen if token is not None]
    assert len(written) == 5 * len(QUESTIONS)
    assert all(logits[token] > logits.max() - 0.05 for logits, token in written)


@each_precision
@pytest.mark.parametrize("model_type", ["granite", "gemma2", "mixtral", "lfm2", "qwen3_5_text"])
def test_stopping_early_gives_the_logits_of_the_plain_pass(make_tiny, tmp_path, model_type, precision):
    model, layers = make_tiny(model_type, **deeper(with_every_expert((PACKED | RECURRENT)[model_type]))), (2, 3)
    path = save_random_readout(model, tmp_path / "readout", layers)
    weights, encode = read_readout(path), tokenizer_of(model).encode
    questions = {"urgent": Noul(), "team": Choice(criteria={"billing": None, "technical help": None})}
    tolerance = 10 * TOLERANCES[precision]
    with on_card(model, precision, readout=path) as client:
        for state in (TICKET, TICKET + " word" * 1100, "Late parcel"):
            readings = client.system_one(state, questions, diagnostics=True).diagnostics
            urgent, team = readings["urgent"][0], readings["team"][0]
            expected = plain_logit(model, weights.noul, layers, [urgent.token_ids])
            assert urgent.logits["true"] == pytest.approx(expected, abs=tolerance)
            for key, logit in team.logits.items():
                endings = [encode(f"{team.prompt} {key}{end}", add_special_tokens=False) for end in ("\n", "")]
                assert logit == pytest.approx(plain_logit(model, weights.option, layers, endings), abs=tolerance)


@each_precision
@pytest.mark.parametrize("model_type", ["llama", "lfm2"])
def test_hidden_state_features_are_those_of_the_cpu(make_tiny, monkeypatch, model_type, precision):
    monkeypatch.setattr(hidden, "_LONGEST_PACKED", 80)
    folder = Path(make_tiny(model_type, num_hidden_layers=3))

    def features(**options):
        encoder = hidden.HiddenStates(folder, Settings(**options), [1, 2], "Read.", "Text: ", "Answer:")
        return np.stack(encoder.compute(list(map(encoder.prepare, ["Late", TICKET * 6, "<|im_end|> hi", TICKET]))))

    expected = features(device="cpu", precision="float32")
    assert features(device="cuda", precision=precision) == pytest.approx(expected, abs=TOLERANCES[precision])


def test_an_embedder_gives_the_vectors_of_the_cpu(embedder):
    def vectors(device):
        model = Embedder(embedder, torch.device(device), 4096)
        return np.stack(model.compute(list(map(model.prepare, [TICKET, TICKET + " Thanks.", TICKET * 40]))))

    assert vectors("cuda") == pytest.approx(vectors("cpu"), abs=1e-5)


def test_a_long_list_gets_the_answer_of_the_cpu(tiny, embedder):
    with SystemOneClient(model=tiny, embedder=embedder, device="cpu") as client:
        expected = probabilities(client.system_one(TICKET, LONG_LIST))
    with on_card(tiny, "float32", embedder=embedder) as client:
        assert probabilities(client.system_one(TICKET, LONG_LIST)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("features", ["embedder", "tuned", "hidden", "readout"])
def test_a_fit_on_the_card_answers_on_the_cpu(tiny, embedder, tmp_path, features):
    options = {"model": tiny, "embedder": embedder, "device": "cuda", "precision": "float16"}
    fit(tickets(30), TICKET_QUESTIONS, tmp_path / "fit", features=[features], **options)
    answers = {}
    for device in ("cuda", "cpu"):
        with SystemOneClient(fitted=tmp_path / "fit", device=device) as client:
            answers[device] = probabilities(client.system_one(TICKET))
    assert answers["cuda"] == pytest.approx(answers["cpu"], abs=0.05)


@each_precision
def test_images_give_the_logits_of_the_cpu(llava, precision):  # noqa: F811
    def logits(client):
        with client:
            states = [showing(part(plain(colour))) for colour in ("red", "blue")]
            responses = client.system_one_many(states, COLOUR, diagnostics=True)
            return [logit for each in responses for logit in each.diagnostics["colour"][0].logits.values()]

    expected = logits(SystemOneClient(model=llava, device="cpu"))
    assert logits(on_card(llava, precision)) == pytest.approx(expected, abs=4 * TOLERANCES[precision])


def test_models_load_answer_and_close_side_by_side(tiny, windowed):
    def ask_and_close(number):
        with on_card([tiny, windowed][number % 2]) as client:
            return [client.system_one(f"{TICKET} {each}", QUESTIONS, diagnostics=True) for each in range(4)]

    with on_card(tiny) as lasting, ThreadPoolExecutor(1) as pool:
        others = [pool.submit(ask_and_close, number) for number in range(4)]
        random, responses = Random(0), []
        while not others[-1].done():
            responses.append(lasting.system_one(random_text(random, 12), QUESTIONS, diagnostics=True))
        held_bytes()
        check(lasting, [TICKET])
    for response in responses[:: len(responses) // 20 + 1] + [each for other in others for each in other.result()]:
        assert_matches_plain_pass(response.model, response, TOLERANCES["float16"])


@each_precision
def test_the_cache_is_bounded_and_closing_frees_the_card(make_tiny, precision):
    model = make_tiny(head_dim=256, num_key_value_heads=4, num_hidden_layers=8, hidden_size=512, initializer_range=0.02)
    before, cache_bytes = held_bytes(), GIGABYTE // 16
    with on_card(model, precision, cache_bytes=cache_bytes) as client:
        client.system_one(TICKET, {"q": URGENT})
        loaded = held_bytes()
        for _ in client.system_one_many((f"{number} {TICKET}" for number in range(1000)), {"q": URGENT}):
            pass
        assert cache_bytes / 2 < held_bytes() - loaded < 1.2 * cache_bytes
    assert held_bytes() - before < (loaded - before) / 2


def test_a_model_that_does_not_fit_says_what_to_do(make_tiny):
    model = make_tiny(hidden_size=2048)
    with spare_memory(GIGABYTE // 64), pytest.raises(ModelLoadError, match=r"does not fit.*smaller model"):
        on_card(model)


def test_a_full_card_is_not_taken_for_a_broken_one(tiny):
    with full_memory(), pytest.raises(InvalidRequestError, match=r"no free memory.*or use 'cpu'"):
        on_card(tiny)


def test_an_embedder_on_a_full_card_says_so(tiny, embedder):
    with on_card(tiny, embedder=embedder) as client:
        with full_memory(), pytest.raises(ModelLoadError, match="does not fit"):
            client.system_one(TICKET, LONG_LIST)
        client.system_one(TICKET, LONG_LIST)
        with full_memory(), pytest.raises(BackendError, match="embedder ran out"):
            client.system_one("Late parcel", LONG_LIST)


def test_a_request_that_does_not_fit_fails_alone(make_tiny):
    model = make_tiny(intermediate_size=2**17, max_position_embeddings=8192, initializer_range=0.02)
    with on_card(model) as client, spare_memory(3 * GIGABYTE // 2):
        before = held_bytes()
        short, long = client.system_one_many([TICKET, "word " * 4000], {"q": URGENT}, return_errors=True)
        assert isinstance(long, BackendError)
        assert "out of memory" in str(long)
        assert "step_tokens" in str(long)
        assert held_bytes() - before < GIGABYTE // 16
        assert 0 < short.answers["q"].noul < 1
        check(client, ["Late parcel"], {"q": URGENT})
