"""Simple Jev's reference algorithm for prompt v1: a shared prefix, then padded batches of suffixes."""

import copy

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from sayso.core.questions import Noul, parse_questions
from sayso.core.scoring import Decision, build_answer, softmax, v1_noul
from sayso.core.states import parse_state
from sayso.lm.prompts import v1
from sayso.models.local.engine.trie import shared_length


class Reference:
    def __init__(self, folder):
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()

    def __call__(self, state, questions):
        questions = parse_questions(questions)
        system, context = v1.system_text(questions.values()), parse_state(state, always_data=True)
        prompts, label_ids = zip(*(self._encode(system, each, context) for each in questions.values()), strict=True)
        answers = {}
        for (key, question), ids, logits in zip(questions.items(), label_ids, self._logits(prompts), strict=True):
            probabilities = softmax(logits[ids].tolist())
            if isinstance(question, Noul):
                probabilities = [v1_noul(probabilities)]
            answers[key] = build_answer(question, Decision(probabilities)).model_dump(mode="json")
        return answers

    def _encode(self, system, question, state):
        prompt = v1.render(system, question, state)
        messages = [{"role": turn.role, "content": turn.content} for turn in prompt.turns]
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        text = self.tokenizer.apply_chat_template(messages, **options) + prompt.prefill
        tokens = self.tokenizer.encode(text, add_special_tokens=False)
        labelled = [self.tokenizer.encode(text + label, add_special_tokens=False) for label in v1.verbalizers(question)]
        if any(each[:-1] != tokens for each in labelled):
            raise ValueError("a label is not one token")
        return tuple(tokens), [each[-1] for each in labelled]

    @torch.inference_mode()
    def _logits(self, prompts):
        shared = min(min(shared_length(prompts[0], prompt), len(prompt) - 1) for prompt in prompts)
        prefix = self.model.base_model(input_ids=torch.tensor([prompts[0][:shared]]), use_cache=True).cache
        waiting = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
        logits = {}
        while waiting:
            longest = len(prompts[waiting[0]]) - shared
            rows = max(1, min(32, 32768 // longest))
            batch, waiting = waiting[:rows], waiting[rows:]
            suffixes = [prompts[index][shared:] for index in batch]
            ends = sorted({len(suffix) - 1 for suffix in suffixes})
            cache = copy.deepcopy(prefix)
            cache.batch_repeat_interleave(len(batch))
            output = self.model(
                input_ids=torch.tensor([suffix + (0,) * (longest - len(suffix)) for suffix in suffixes]),
                attention_mask=torch.arange(shared + longest) < torch.tensor([[len(prompts[at])] for at in batch]),
                position_ids=torch.arange(shared, shared + longest).expand(len(batch), -1),
                cache=cache,
                logits_to_keep=torch.tensor(ends),
            )
            for row, (index, suffix) in enumerate(zip(batch, suffixes, strict=True)):
                logits[index] = output.logits[row, ends.index(len(suffix) - 1)]
        return [logits[index] for index in range(len(prompts))]
