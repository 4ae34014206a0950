import base64
import io

import pytest
import torch
from PIL import Image
from transformers import (
    AutoConfig,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
    CLIPImageProcessorPil,
    LlavaProcessor,
)

from sayso import InvalidRequestError, SystemOneClient
from sayso.models.checkpoints import model_folder
from tests.models.local.test_architectures import DELTA_NET, MIXED
from tests.support.models import SMOL, TINY_SHAPE, assert_matches_plain_pass, probabilities, same_answers, tokenizer_of
from tests.support.samples import QUESTIONS, TICKET

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TINY_EYES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY_EYES |= {"image_size": 32, "patch_size": 8}
COLOUR = {"colour": {"type": "choice", "instructions": "What colour is it?", "criteria": {"red": None, "blue": None}}}
PARTS_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<|im_end|>{% endfor %}<|im_start|>assistant "
)


def part(picture, **save):
    file = io.BytesIO()
    picture.save(file, "PNG", **save)
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"},
    }


def showing(*parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "Look at this <image>."}]}]


def plain(colour, size=(64, 48)):
    return Image.new("RGB", size, colour)


def assert_matches_the_processor(name, response, pictures, **options):
    """The oracle is the model's own processor and forward pass, on the rendered prompt."""
    folder = model_folder(name)
    processor = AutoProcessor.from_pretrained(folder)
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    for reading, *_ in response.diagnostics.values():
        inputs = processor(
            text=reading.prompt, images=pictures, add_special_tokens=False, return_tensors="pt", **options
        )
        assert inputs["input_ids"][0].tolist() == reading.token_ids
        with torch.inference_mode():
            logits = model(**inputs).logits[0, -1]
        expected = [logits[[token for (token,) in paths]].logsumexp(0) for paths in reading.label_token_ids.values()]
        assert list(reading.logits.values()) == pytest.approx(torch.stack(expected).tolist(), abs=2e-4)


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llava")
    tokenizer = AutoTokenizer.from_pretrained(model_folder(SMOL), extra_special_tokens={"image_token": "<image>"})
    config = AutoConfig.for_model(
        "llava",
        text_config=TINY_SHAPE | {"model_type": "llama", "vocab_size": len(tokenizer)},
        vision_config=TINY_EYES | {"model_type": "clip_vision_model"},
        image_token_index=tokenizer.image_token_id,
    )
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config).to(torch.bfloat16).save_pretrained(folder)
    eyes = CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    LlavaProcessor(
        eyes, tokenizer, 8, "default", chat_template=PARTS_TEMPLATE, num_additional_image_tokens=1
    ).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def seeing(llava):
    return SystemOneClient(model=llava, device="cpu", step_tokens=10)


@pytest.mark.slow
def test_a_real_model_sees_each_image_and_matches_its_processor():
    client = SystemOneClient(model=SMOLVLM, device="cpu")
    red, blue = client.system_one_many([showing(part(plain("red"))), showing(part(plain("blue")))], COLOUR)
    assert (red.answers["colour"].choice, blue.answers["colour"].choice) == ("red", "blue")
    assert red.usage.input_tokens < 200
    wide = plain("red", (600, 200))
    response = client.system_one([{"role": "user", "content": [part(wide)]}], COLOUR, diagnostics=True)
    assert_matches_the_processor(SMOLVLM, response, [wide], size={"longest_edge": 1024})


def test_several_images_match_the_processor_across_steps(llava, seeing):
    pictures = [plain("red"), plain("green"), plain("red")]
    response = seeing.system_one([{"role": "user", "content": list(map(part, pictures))}], COLOUR, diagnostics=True)
    assert_matches_the_processor(llava, response, pictures)


@pytest.mark.parametrize("prompt", ["state_first", "state_last", "v1"])
def test_an_image_is_encoded_once_however_many_questions(llava, prompt):
    client, calls = SystemOneClient(model=llava, device="cpu", prompt=prompt, cache_bytes=0), []
    client.model.runtime.vision._model.model.vision_tower.register_forward_hook(lambda *_: calls.append(1))
    client.system_one(messages=showing(part(plain("red"))), questions=QUESTIONS)
    assert len(calls) == 1


def test_two_images_never_share_a_cache_entry(llava, seeing):
    almost_grey = plain("grey")
    almost_grey.putpixel((30, 20), (0, 0, 0))
    seeing.system_one(showing(part(plain("grey"))), COLOUR)
    other, again = (seeing.system_one(showing(part(almost_grey)), COLOUR, diagnostics=True) for _ in range(2))
    before_image = other.diagnostics["colour"][0].token_ids.index(seeing.model.runtime.vision.image_token_id)
    assert other.usage.cached_tokens == before_image
    assert again.usage.cached_tokens == again.usage.input_tokens


def test_examples_and_tool_results_may_hold_images(seeing):
    block = {
        "type": "image",
        "source": {"type": "base64", "data": part(plain("blue"))["image_url"]["url"].split(",")[1]},
    }
    result = [{"role": "user", "content": [{"type": "tool_result", "content": [block]}]}]
    examples = [{"state": showing(part(plain("red"))), "answer": "red"}]
    reading = seeing.system_one(result, COLOUR, examples=examples, diagnostics=True).diagnostics["colour"][0]
    assert reading.token_ids.count(seeing.model.runtime.vision.image_token_id) == 2 * 16


def test_a_photo_stored_sideways_is_turned_upright(seeing):
    upright, note = Image.linear_gradient("L").convert("RGB"), Image.Exif()
    note[0x0112] = 6
    sideways = seeing.system_one(showing(part(upright.rotate(90), exif=note)), COLOUR)
    assert probabilities(sideways) == same_answers(seeing.system_one(showing(part(upright)), COLOUR))


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://127.0.0.1:9/cat.png", r"content\[0\]: .*fetches no URL"),
        ("data:image/png;base64,###", r"content\[0\]: .*is not base64"),
        ("data:image/png;base64,aGVsbG8=", "b'hello': its format is unknown"),
        (part(Image.linear_gradient("L"))["image_url"]["url"][:222], "truncated"),
        (part(Image.new("1", (8000, 7000)))["image_url"]["url"], "8000 by 7000 pixels"),
    ],
    ids=["url", "base64", "format", "truncated", "huge"],
)
def test_a_bad_image_is_refused(seeing, url, message):
    with pytest.raises(InvalidRequestError, match=message):
        seeing.system_one(messages=showing({"type": "image_url", "image_url": {"url": url}}), questions=COLOUR)


def test_a_text_only_model_refuses_images(client):
    with pytest.raises(InvalidRequestError, match=r"has an image.*only text"):
        client.system_one(messages=showing(part(plain("red"))), questions=COLOUR)


@pytest.mark.parametrize("model_type", ["gemma3", "qwen3_5"])
def test_other_multimodal_checkpoints_answer_about_text(tmp_path, model_type):
    is_gemma = model_type == "gemma3"
    eyes = TINY_EYES if is_gemma else {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 32}
    text = TINY_SHAPE | (MIXED if is_gemma else DELTA_NET)
    config = AutoConfig.for_model(model_type, text_config=text, vision_config=eyes, mm_tokens_per_image=4)
    AutoModelForImageTextToText.from_config(config).to(torch.bfloat16).save_pretrained(tmp_path)
    tokenizer_of(SMOL).save_pretrained(tmp_path)
    client = SystemOneClient(model=tmp_path, device="cpu")
    assert client.model.runtime.engine.scheduler.runner.packs
    response = client.system_one(TICKET, QUESTIONS, diagnostics=True)
    assert_matches_plain_pass(str(tmp_path), response)
    assert client.system_one(TICKET, COLOUR).usage.cached_tokens > 20
