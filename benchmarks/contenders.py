"""sayso and its baselines on one model, in float32 on the CPU. Each maps (state, questions) to wire answers."""

from llm2jev import LLM2Jev, backends
from transformers import AutoTokenizer

from benchmarks.reference import Reference
from sayso import SystemOneClient
from sayso.local.files import model_folder


def load_contenders(model):
    folder = str(model_folder(model))
    client = SystemOneClient(model=model, device="cpu", precision="float32")
    # llm2jev's own command forces bfloat16, which would make it nine times slower on most CPUs.
    peer = LLM2Jev(AutoTokenizer.from_pretrained(folder), backends.HF(folder, device="cpu", dtype="float32"))
    return {
        "reference": Reference(folder),
        "llm2jev": peer,
        "sayso": lambda state, questions: client.system_one(state, questions).model_dump(mode="json")["answers"],
    }
