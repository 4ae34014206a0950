"""Loopback stand-ins for the servers that cannot run here, each written from that server's documented behaviour.

They share one toy model, which a test scripts: `next_tokens` maps what the assistant has written of a label to the
probabilities of its next token, and `writes` holds the texts of its free replies.
"""

import json
import math
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

CACHED_TOKENS = 7
UNLIKELY = 1e-9
# A capital and a vowel are one token. Any other two capitals are two.
_TOKEN = re.compile(r" ?[A-Z][AEIOU]| ?[A-Za-z]|.", re.DOTALL)


class Reject(Exception):
    def __init__(self, status, body, headers=None):
        self.status, self.body, self.headers = status, body, headers or {}


def invalid(message):
    return Reject(400, {"error": {"message": message, "type": "invalid_request_error", "code": None}})


@dataclass
class Received:
    path: str
    headers: dict
    body: dict

    @property
    def is_probe(self):
        return not self.body or "tokenize" in self.path or "Be brief." in json.dumps(self.body)


class Stub(ThreadingHTTPServer):
    """A server of Chat Completions and Responses that drops unknown fields, as the self-hosted ones do."""

    owner = "someone"
    most_listed = 20
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/v1"
        self.models = ["toy"]
        self.next_tokens = {"": {"A": 0.6, "B": 0.3, "C": 0.05}}
        self.writes = []
        self.intercept = lambda received: None
        self.received = []
        self._vocabulary = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def calls(self):
        """The bodies of the calls that were about a caller's question."""
        return [each.body for each in self.received if not each.is_probe]

    def handle_error(self, *_):
        pass  # A client that gave up.

    def respond(self, received):
        self.received.append(received)
        if not received.is_probe and (reply := self.intercept(received)) is not None:
            return reply
        route = getattr(self, received.path.replace("/", "_").strip("_"), None)
        return route(received.body) if route else self.unknown_route()

    def unknown_route(self):
        raise Reject(404, {"detail": "Not Found"})

    def v1_models(self, _):
        return {"object": "list", "data": [{"id": name, "owned_by": self.owner} for name in self.models]}

    def v1_chat_completions(self, body):
        message, logprobs = {"role": "assistant"}, None
        if forced := re.fullmatch('root ::= "(.)"', self.grammar(body) or ""):
            message["content"] = forced[1]
        elif body.get("logprobs"):
            logprobs = {"content": self.positions(body, body.get("max_tokens") or 1)}
            message["content"] = "".join(position["token"] for position in logprobs["content"])
        else:
            message["content"] = self.write(body)
        if self.thinks(body):
            message["reasoning"] = "Let me see."
        choice = {"index": 0, "message": message, "logprobs": logprobs}
        usage = {
            "prompt_tokens": len(self.prompt_tokens(body)),
            "completion_tokens": 1 if logprobs else 10,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "completion_tokens_details": {"reasoning_tokens": 6 * self.thinks(body)},
        }
        return {"choices": [choice | {"finish_reason": "length" if logprobs else "stop"}], "usage": usage}

    def v1_responses(self, body):
        positions = self.positions(body, 1) if "message.output_text.logprobs" in body.get("include", ()) else []
        text = positions[0]["token"] if positions else self.write(body)
        output = [{"type": "message", "content": [{"type": "output_text", "text": text, "logprobs": positions}]}]
        thinks = body.get("reasoning", {}).get("effort", "none") != "none"
        if thinks:
            output.insert(0, {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Let me see."}]})
        usage = {
            "input_tokens": 30,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "output_tokens": 10,
            "output_tokens_details": {"reasoning_tokens": 6 * thinks},
        }
        return {"object": "response", "status": "completed", "error": None, "output": output, "usage": usage}

    def thinks(self, body):
        return body.get("reasoning_effort", "none") != "none"

    def continues(self, body):
        return False

    def grammar(self, body):
        return body.get("grammar")

    def write(self, body):
        if "Be brief." in json.dumps(body):
            return "A"
        return self.writes.pop(0) if len(self.writes) > 1 else self.writes[0]

    def tokens(self, text):
        return [self._vocabulary.setdefault(token, len(self._vocabulary)) for token in _TOKEN.findall(text)]

    def text_of(self, token):
        return list(self._vocabulary)[token]

    def prompt_tokens(self, body):
        text = "".join(f"<{turn['role']}>\n{turn['content']}</>" for turn in body["messages"])
        goes_on = body["messages"][-1]["role"] == "assistant" and self.continues(body)
        return self.tokens(text.removesuffix("</>") if goes_on else f"{text}<assistant>\n")

    def chances(self, written):
        return self.next_tokens.get(written.strip(), {})

    def positions(self, body, count):
        positions, written = [], ""
        while len(positions) < count and (chances := self.chances(written)):
            ranked = sorted(chances.items(), key=lambda item: -item[1])[: min(body["top_logprobs"], self.most_listed)]
            listed = [{"token": token, "logprob": math.log(chance), "bytes": None} for token, chance in ranked]
            positions.append(listed[0] | {"top_logprobs": listed})
            written += listed[0]["token"]
        return positions

    def chance_after(self, prompt_tokens, token):
        written = "".join(map(self.text_of, prompt_tokens)).rpartition("<assistant>\n")[2]
        return self.chances(re.sub(r'^Best option:|^\{"answer": "?', "", written)).get(self.text_of(token), UNLIKELY)


class OpenAIChat(Stub):
    """A model with no reasoning. The fields that it takes are those in OpenAI's own SDK."""

    owner = "system"
    refused = ("reasoning_effort", "reasoning")

    def v1_chat_completions(self, body):
        self.check(body, CompletionCreateParamsNonStreaming)
        return super().v1_chat_completions(body)

    def v1_responses(self, body):
        self.check(body, ResponseCreateParamsNonStreaming)
        if body["max_output_tokens"] < 16:
            raise invalid("Invalid 'max_output_tokens': integer below minimum value.")
        return super().v1_responses(body)

    def check(self, body, fields):
        for name in body:
            if name in self.refused or name not in fields.__annotations__:
                raise invalid(f"Unsupported parameter: {name}")
        if body.get("top_logprobs", 0) > 20:
            raise invalid("top_logprobs must be at most 20")


class OpenAIReasoning(OpenAIChat):
    """A model that always reasons."""

    refused = ("max_tokens", "temperature", "logprobs", "top_logprobs")

    def check(self, body, fields):
        super().check(body, fields)
        if "none" in (body.get("reasoning_effort"), body.get("reasoning", {}).get("effort")):
            raise invalid("Unsupported value: 'none'")

    def thinks(self, body):
        return True


class OpenAIOptionalReasoning(OpenAIChat):
    """A model that gives log-probabilities only with its reasoning off."""

    refused = ("max_tokens",)

    def check(self, body, fields):
        super().check(body, fields)
        if self.thinks(body) and body.keys() & {"logprobs", "temperature"}:
            raise invalid("Unsupported with reasoning")


class Gemini(Stub):
    owner = "google"

    def v1_chat_completions(self, body):
        if "logprobs" in body:
            raise Reject(400, [{"error": {"code": 400, "message": "Unknown name", "status": "INVALID_ARGUMENT"}}])
        return super().v1_chat_completions(body)


class GeminiThinking(Gemini):
    """A model that always thinks, and whose least effort is low."""

    def v1_chat_completions(self, body):
        if body.get("reasoning_effort") in ("none", "minimal"):
            raise invalid("Thinking level is not supported for this model.")
        return super().v1_chat_completions(body)

    def thinks(self, body):
        return True


class OpenRouter(Stub):
    def v1_models(self, _):
        return {"data": [{"id": name, "top_provider": {"context_length": 8192}} for name in self.models]}


class Ollama(Stub):
    """It thinks unless told not to, and its Responses have an empty list for log-probabilities."""

    owner = "library"

    def unknown_route(self):
        raise Reject(404, "404 page not found")

    def thinks(self, body):
        return body.get("reasoning_effort") != "none"

    def continues(self, body):
        return True

    def grammar(self, body):
        return None

    def v1_responses(self, body):
        return super().v1_responses(body | {"include": ()})


class LMStudio(Stub):
    """With a model whose thinking it cannot switch off."""

    owner = "organization_owner"

    def unknown_route(self):
        return {"error": "Unexpected endpoint or method. Returning 200 anyway"}

    def thinks(self, body):
        return True


class _TemplateServer(Stub):
    def thinks(self, body):
        return body.get("chat_template_kwargs", {}).get("enable_thinking", True)

    def continues(self, body):
        return body.get("continue_final_message", False)


class OldVLLM(_TemplateServer):
    """From before `logprob_token_ids`."""

    owner = "vllm"

    def grammar(self, body):
        return body.get("structured_outputs", {}).get("grammar")

    def tokenize(self, body):
        return {"tokens": [0] * body.get("add_special_tokens", True) + self.tokens(body["prompt"])}

    def v1_chat_completions(self, body):
        if self.continues(body) and body.get("add_generation_prompt", True):
            raise invalid("Cannot set both `continue_final_message` and `add_generation_prompt` to True.")
        return super().v1_chat_completions(body)


class VLLM(OldVLLM):
    def positions(self, body, count):
        if "logprob_token_ids" not in body:
            return super().positions(body, count)
        if len(body["logprob_token_ids"]) > 128:
            raise invalid("too many logprob_token_ids")
        prompt = self.prompt_tokens(body)
        name = (lambda token: f"token_id:{token}") if body.get("return_tokens_as_token_ids") else self.text_of
        listed = [
            {"token": name(token), "logprob": math.log(self.chance_after(prompt, token))}
            for token in body["logprob_token_ids"]
        ]
        return [listed[0] | {"top_logprobs": listed}]


class SGLang(_TemplateServer):
    owner = "sglang"
    version = "1.0.1"

    def grammar(self, body):
        return body.get("ebnf")

    def server_info(self, _):
        return {"version": self.version}

    def v1_tokenize(self, body):
        if self.continues(body) and body.get("add_generation_prompt") is False:
            raise invalid("continue_final_message cannot go without a generation prompt")
        return {"tokens": self.prompt_tokens(body) if "messages" in body else self.tokens(body["prompt"])}

    def v1_score(self, body):
        assert not body["apply_softmax"]
        if body.get("temperature", 1) != 1:
            raise invalid("a temperature is only for the softmax")
        prompts = [body["query"] + item for item in body["items"]]
        if "Be brief." in "".join(map(self.text_of, prompts[0])):
            self.received.pop()
        scores = [[self.chance_after(prompt, token) for token in body["label_token_ids"]] for prompt in prompts]
        return {"object": "scoring", "scores": scores, "usage": None}


class Anthropic(Stub):
    """Its models differ in the kinds of thinking, and in the efforts, that they take."""

    thinking_types = ("disabled", "enabled", "adaptive")
    efforts = ("low", "medium", "high", "xhigh", "max")

    def v1_messages(self, body):
        turns = body["messages"]
        blank = any(not block.get("text", "image").strip() for turn in turns for block in turn["content"])
        budget = body.get("thinking", {}).get("budget_tokens", 0)
        thinking, effort = body.get("thinking", {}).get("type"), body.get("output_config", {}).get("effort")
        faults = {
            f"thinking.type.{thinking} is not supported": thinking not in (None, *self.thinking_types),
            f"the effort {effort} is not supported": effort not in (None, *self.efforts),
            "budget_tokens must be at least 1024": 0 < budget < 1024,
            "temperature is not supported": "temperature" in body,
            "the conversation must end with a user message": turns[-1]["role"] != "user",
            'unexpected role "system"': any(turn["role"] == "system" for turn in turns),
            "text content blocks must contain non-whitespace text": blank,
            "max_tokens must be greater than thinking.budget_tokens": body["max_tokens"] <= budget,
            "minimum is not supported": "minimum" in json.dumps(body.get("output_config")),
        }
        for message in filter(faults.get, faults):
            raise Reject(400, {"type": "error", "error": {"type": "invalid_request_error", "message": message}})
        thinks = thinking not in ("disabled", "between_tools")
        content = [{"type": "thinking", "thinking": "Let me see.", "signature": "s"}] * thinks
        usage = {
            "input_tokens": 20,
            "cache_read_input_tokens": CACHED_TOKENS,
            "cache_creation_input_tokens": 3,
            "output_tokens": 10,
            "output_tokens_details": {"thinking_tokens": 6 * thinks},
        }
        text = {"type": "text", "text": self.write(body)}
        return {"type": "message", "content": [*content, text], "stop_reason": "end_turn", "usage": usage}


class SystemOne(Stub):
    """TypeSafe's API. It answers with `answers`."""

    answers = None

    def v1_models(self, _):
        return {"models": [{"name": name, "description": "", "release_date": "2026-01-01"} for name in self.models]}

    def v1_systemone(self, body):
        return {"model": body["model"], "answers": self.answers, "usage": {"input_tokens": 90, "output_tokens": 0}}

    def v1_chat_completions(self, body):
        self.unknown_route()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            status, reply, extra = 200, self.server.respond(Received(self.path, headers, body)), {}
        except Reject as rejection:
            status, reply, extra = rejection.status, rejection.body, rejection.headers
        payload = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        kind = "text/plain" if isinstance(reply, str) else "application/json"
        for name, value in {"content-type": kind, "content-length": len(payload), "retry-after-ms": 1, **extra}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST

    def log_message(self, *_):
        pass
