"""sayso and its peers on one model, on the CPU. Each maps (rows, workload) to wire answers, or to None if it cannot."""

from functools import cache, partial

from anyjev import Decider, Question
from anyjev.backends.hf import HFBackend
from llm2jev import LLM2Jev, backends
from transformers import AutoTokenizer

from benchmarks.llama_cpp import llama_cpp_client
from benchmarks.reference import Reference
from sayso import SystemOneClient
from sayso.models.checkpoints import model_folder

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
PEERS = ["reference", "llm2jev", "anyjev", "llama.cpp"]
PRECISIONS = ["float32", "int8"]


def wire_answers(response):
    return response.model_dump(mode="json")["answers"]


def load_llm2jev(model):
    folder = str(model_folder(model))
    # Its own command forces bfloat16, which would make it nine times slower on most CPUs.
    return LLM2Jev(AutoTokenizer.from_pretrained(folder), backends.HF(folder, device="cpu", dtype="float32"))


def load_anyjev(model):
    # Its default level reads every rotation of the options. This one reads a single prompt, and is its fastest.
    decider = Decider(HFBackend(str(model_folder(model)), device="cpu", dtype="float32"), level="raw")

    def translate(question):
        if question["type"] == "noul":
            return Question.noul(question["instructions"]), ["true", "false"]
        options = [f"{key}: {about}" if about else key for key, about in question["criteria"].items()]
        return Question.choice(question["instructions"], options), list(question["criteria"])

    def answer(state, questions):
        asked, outcomes = zip(*map(translate, questions.values()), strict=True)
        return {
            key: {"probabilities": dict(zip(names, decision.probs.tolist(), strict=True))}
            for key, names, decision in zip(questions, outcomes, decider.decide(state, asked), strict=True)
        }

    return answer


def without_examples(answer, most_options, rows, workload):
    questions = rows[0]["questions"]
    if workload.examples or any(len(each.get("criteria") or ()) > most_options for each in questions.values()):
        return None
    return [answer(row["state"], questions) for row in rows]


def one_by_one(client, rows, workload):
    return [wire_answers(client.system_one(row["state"], row["questions"], examples=workload.examples)) for row in rows]


class Sayso:
    def __init__(self, model, precision, fitted):
        self.client = SystemOneClient(model=model, device="cpu", precision=precision, calibrate=False)
        self._fitted_client = cache(lambda: SystemOneClient(fitted=fitted, device="cpu"))

    def __call__(self, rows, workload):
        client = self._fitted_client() if workload.fitted else self.client
        if len(rows) == 1:
            return one_by_one(client, rows, workload)
        return list(map(wire_answers, client.system_one_many([row["state"] for row in rows], rows[0]["questions"])))


def load_contender(name, model, gguf, fitted, stack):
    match name:
        case "reference":
            return partial(without_examples, Reference(model_folder(model)), 50)
        case "llm2jev":
            return partial(without_examples, load_llm2jev(model), 255)
        case "anyjev":
            return partial(without_examples, load_anyjev(model), 26)
        case "llama.cpp":
            return partial(one_by_one, stack.enter_context(llama_cpp_client(model, gguf)))
    return Sayso(model, name, fitted)
