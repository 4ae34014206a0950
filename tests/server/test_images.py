"""Images over HTTP: in messages, as TypeSafe's assets, and as OpenAI's parts."""

import base64
import io
import json
import random
import socket

import pytest
import typesafe_sdk as typesafe

from sayso import AsyncSystemOneClient
from tests.models.local.test_images import COLOUR, llava, part, plain, seeing  # noqa: F401
from tests.support.keywords import Keywords
from tests.support.models import probabilities, same_answers
from tests.support.samples import TRANSCRIPT, URGENT
from tests.support.servers import sayso_server


@pytest.fixture(scope="module")
def http(llava):  # noqa: F811
    with sayso_server(llava, max_images=4, max_image_pixels=20_000) as http:
        yield http


@pytest.fixture(scope="module")
def expect(seeing):  # noqa: F811
    """The answers in Python about one user turn, made of texts and pictures."""

    def expect(content, questions=COLOUR):
        parts = [{"type": "text", "text": each} if isinstance(each, str) else part(each) for each in content]
        return probabilities(seeing.system_one(messages=[{"role": "user", "content": parts}], questions=questions))

    return expect


def png(picture):
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()


def asset(picture):
    return {"type": "image", "format": "png", "data_base64": base64.b64encode(png(picture)).decode()}


def close(expected):
    return pytest.approx(expected, abs=1e-4)


def test_the_sdks_multipart_assets_take_the_place_of_their_names(http, expect):
    red, blue = plain("red"), plain("blue")
    with typesafe.TypeSafeClient(base_url=http.url, api_key="unused", compression="zstd") as sdk:
        record = sdk.system_one({"before": typesafe.Image(png(red)), "after": typesafe.Image(png(blue))}, COLOUR)
        padded = typesafe.Image(png(blue) + bytes(2000))
        text = sdk.system_one("Look: PHOTO", COLOUR, assets={"PHOTO": padded})
    sent = text.raw_http_response.request.headers
    assert (sent["content-type"].partition(";")[0], sent["content-encoding"]) == ("multipart/form-data", "zstd")
    assert probabilities(record) == close(expect(['{"before": "', red, '", "after": "', blue, '"}']))
    assert probabilities(text) == close(expect(["Look:", blue]))
    assert probabilities(text) != close(expect(["Look:", red]))


def test_an_asset_beside_an_image_in_a_conversation(http, expect):
    messages = [{"role": "user", "content": [part(plain("red")), {"type": "text", "text": "and image"}]}]
    response = http.ask({"messages": messages, "questions": COLOUR, "assets": {"image": asset(plain("blue"))}})
    assert probabilities(response) == close(expect([plain("red"), "and", plain("blue")]))


def test_a_name_that_starts_another_name(http, expect):
    assets = {"photo": asset(plain("red")), "photo2": asset(plain("blue"))}
    response = http.ask({"state": "photo, photo2 and photo", "questions": COLOUR, "assets": assets})
    assert probabilities(response) == close(expect([plain("red"), ",", plain("blue"), "and", plain("red")]))


def test_an_asset_in_an_example(http, seeing):  # noqa: F811
    def asking(example):
        return {"colour": COLOUR["colour"] | {"examples": [{"state": example, "answer": "red"}]}}

    response = http.ask({"state": "A rose", "questions": asking("<1>"), "assets": {"<1>": asset(plain("red"))}})
    in_python = seeing.system_one("A rose", asking([{"role": "user", "content": [part(plain("red"))]}]))
    assert probabilities(response) == same_answers(in_python)


def test_a_questions_own_image_is_shown_to_that_question_alone(http, seeing, expect):  # noqa: F811
    alike = {"type": "score", "instructions": "Is it like <1>?", "criteria": ["Not at all", "Just like <1>"]}
    body = {"state": "A rose", "questions": {"a": URGENT, "alike": alike, "z": URGENT}, "diagnostics": True}
    response = http.ask(body | {"assets": {"<1>": asset(plain("red"))}})
    assert list(response.answers) == ["a", "alike", "z"]
    assert response.scores["alike"].legend == {0: "Not at all", 1: "Just like <1>"}
    assert "A rose\n\nImage 1:\n<image>\n\nQuestion: Is it like image 1?" in response.diagnostics["alike"][0].prompt
    assert response.nouls["z"].noul == close(seeing.system_one("A rose", {"z": URGENT}).nouls["z"].noul)


def test_decisions_take_images_in_the_input_and_in_a_question(http, expect):
    red, blue = (
        {"type": "input_image", "image_url": part(plain(name))["image_url"]["url"]} for name in ("red", "blue")
    )
    questions = [{"type": "predicate", "instructions": text} for text in ("Is it urgent?", [blue])]
    body = {"input": [{"role": "user", "content": [red]}], "questions": questions, "diagnostics": True}
    first, second = http.post("/v1/decisions", json=body).json()["answers"]
    assert first["probability"] == close(expect([plain("red")], {"q": URGENT})["q", "yes"])
    assert second["x_diagnostics"][0]["prompt"].count("<image>") == 2


def test_no_url_is_fetched_and_no_path_is_read(http, tmp_path):
    (tmp_path / "red.png").write_bytes(png(plain("red")))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for url in (f"http://127.0.0.1:{listener.getsockname()[1]}/a.png", (tmp_path / "red.png").as_uri()):
            content = [{"type": "input_image", "image_url": url}]
            turns, asking = [{"role": "user", "content": content}], [{"type": "predicate", "instructions": content}]
            for route, body in [
                ("/v1/systemone", {"messages": turns, "questions": COLOUR}),
                ("/v1/decisions", {"input": turns, "questions": [{"type": "predicate"}]}),
                ("/v1/decisions", {"input": "A rose", "questions": asking}),
            ]:
                response = http.post(route, json=body)
                assert response.status_code == 422
                assert "fetches no URL" in response.text
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"state": "<1>" * 5, "assets": {"<1>": asset(plain("red"))}}, 413, "--max-images"),
        ({"state": [{"role": "user", "content": [part(plain("red"))] * 5}]}, 413, "--max-images"),
        ({"state": "<1><1>", "assets": {"<1>": asset(plain("red", (101, 100)))}}, 413, "20,200 pixels"),
        ({"messages": [{"role": "user", "content": [part(plain("red", (200, 101)))]}]}, 413, "--max-image-pixels"),
        ({"state": "Nothing", "assets": {"<1>": asset(plain("red"))}}, 422, "appears in no state or question"),
        ({"state": "a b", "assets": {" ": asset(plain("red"))}}, 422, "blank"),
        ({"state": "<1>", "assets": {"<1>": {"part": "asset-0"}}}, 422, "has no part 'asset-0'"),
        ({"state": "<1>", "assets": {"<1>": {}}}, 422, "Give the image in base64"),
        ({"state": "<1>", "assets": {"<1>": {"data_base64": "###"}}}, 422, "not base64"),
        ({"state": "<1>", "assets": {"<1>": {"data_base64": "aGVsbG8="}}}, 422, "its format is unknown"),
    ],
)
def test_images_that_are_refused(http, body, status, words):
    response = http.post("/v1/systemone", json=body | {"questions": COLOUR})
    assert response.status_code == status
    assert words in response.text


@pytest.mark.parametrize(
    ("names", "status", "words"),
    [
        (["body"], 422, "a part named 'request'"),
        (["request", "request"], 422, "appears twice"),
        (["request", *"abcde"], 413, "--max-images"),
    ],
)
def test_multipart_bodies_that_are_refused(http, names, status, words):
    body = json.dumps({"state": "A rose", "questions": COLOUR})
    response = http.post("/v1/systemone", files=[(name, ("../name.json", body)) for name in names])
    assert response.status_code == status
    assert words in response.text


def test_a_text_only_model_says_so(tiny):
    with sayso_server(tiny) as http:
        response = http.post(
            "/v1/systemone", json={"state": "<1>", "questions": COLOUR, "assets": {"<1>": asset(plain("red"))}}
        )
    assert response.status_code == 422
    assert "only text" in response.text


def damaged(value, chance):
    """`value` with one thing inside it replaced, or left out."""
    if not isinstance(value, dict | list) or not value or chance.random() < 0.2:
        return chance.choice([None, True, 7, "", "<1>", "\ud800", [], [None], {}, {"type": []}, part(plain("red"))])
    copy = value.copy()
    place = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if chance.random() < 0.15:
        del copy[place]
    else:
        copy[place] = damaged(copy[place], chance)
    return copy


def test_no_damage_to_a_request_with_images_is_a_server_error(llava):  # noqa: F811
    image = {"type": "input_image", "image_url": part(plain("red"))["image_url"]["url"]}
    examples = [{"state": "<1>", "answer": 0}]
    score = {"type": "score", "instructions": "<1>?", "criteria": ["<1>", {"a": "b"}], "examples": examples}
    levels = {
        "type": "score",
        "instructions": [image],
        "levels": [{"label": "a"}, {"label": "b"}],
        "examples": examples,
    }
    assets = {"assets": {"<1>": asset(plain("blue"))}, "examples": {"b": [{"state": "<1>", "answer": True}]}}
    bodies = {
        "/v1/systemone": {"messages": TRANSCRIPT, "questions": {"a": score, "b": URGENT}, **assets},
        "/v1/classifier": {"state": {"photo": ["<1>"]}, "questions": {"a": score}, **assets},
        "/v1/decisions": {
            "input": [{"role": "user", "content": [image]}],
            "questions": [levels, {"type": "choice", "name": "b", "choices": [{"value": True}, {"value": "a"}]}],
        },
    }
    chance = random.Random(0)
    with sayso_server(llava) as http:
        for route, body in bodies.items():
            statuses = {http.post(route, content=json.dumps(damaged(body, chance))).status_code for _ in range(40)}
            assert statuses == {200, 422}


def test_questions_with_images_of_their_own_share_the_requests_limits():
    questions = {name: {"type": "noul", "instructions": f"Is {name} red?"} for name in ("<one>", "<two>", "<three>")}
    body = {
        "questions": questions,
        "assets": {name: asset(plain(each)) for name, each in zip(questions, ["red", "green", "blue"], strict=True)},
    }
    for limit, problem in [({"max_request_chars": 20_000}, "too much work"), ({"max_questions": 2}, "the limit is 2")]:
        with sayso_server(AsyncSystemOneClient(model=Keywords({}), **limit)) as http:
            refused = http.post("/v1/systemone", json=body | {"state": "word " * 2000})
        assert (refused.status_code, problem in refused.text) == (422, True)
