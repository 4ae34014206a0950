"""sayso and its baselines on one model, in float32 on the CPU. Each maps (state, questions) to wire answers."""

from llm2jev import LLM2Jev, backends
from transformers import AutoTokenizer

from benchmarks.reference import Reference
from sayso import SystemOneClient
from sayso.local.files import model_folder


def load_llm2jev(model):
    folder = str(model_folder(model))
    # Its own command forces bfloat16, which would make it nine times slower on most CPUs.
    return LLM2Jev(AutoTokenizer.from_pretrained(folder), backends.HF(folder, device="cpu", dtype="float32"))


def load_contenders(model):
    client = SystemOneClient(model=model, device="cpu", precision="float32")
    return {
        "reference": Reference(model_folder(model)),
        "llm2jev": load_llm2jev(model),
        "sayso": lambda state, questions: client.system_one(state, questions).model_dump(mode="json")["answers"],
    }
