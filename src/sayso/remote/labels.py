"""Reads labels from a served model: exactly where the server can, and else from its list of likeliest tokens."""

import json
from dataclasses import replace

from sayso.errors import MalformedAnswerError, ProviderError, quote
from sayso.prompts.follow_ups import corrected
from sayso.prompts.letters import REMINDER
from sayso.reads import LabelRead
from sayso.remote.calls import Call, Reply
from sayso.remote.probing import Findings
from sayso.remote.top_lists import LabelScores, read_top_lists


async def read_labels(findings: Findings, read: LabelRead, wants_mass: bool) -> LabelScores:
    reply = None
    if findings.method == "grammar":
        # A grammar picks the token, but the list is made before it applies, and may still lack labels.
        reply = await _generate(findings, read)
        if (listed := read_top_lists(read, reply.positions)) and not listed.missing:
            return listed
    if findings.exact and (scores := await findings.exact.score(findings.model, read, wants_mass)):
        return scores
    reply = reply or await _generate(findings, read)
    if scores := read_top_lists(read, reply.positions):
        return scores
    if not read.prompt.exact:
        reply = await _generate(findings, replace(read, prompt=corrected(read.prompt, REMINDER)))
        if scores := read_top_lists(read, reply.positions):
            return scores
    raise MalformedAnswerError(
        f"the model began {quote(reply.text)}, with no label among its likeliest tokens. Add examples, or use "
        "method='structured'."
    )


async def _generate(findings: Findings, read: LabelRead) -> Reply:
    labels = [spellings[0] for spellings in read.labels.values()]
    call = Call(read.prompt, max(len(label.strip()) for label in labels), top=findings.most_listed)
    if findings.method == "grammar":
        call = replace(call, fields=findings.model.server.grammar(_grammar(labels)))
    reply = await findings.model.ask(call)
    if not reply.positions:
        raise ProviderError(
            f"{findings.model.connection.sdk.address} sent no log-probabilities this time. If it is a router, hold it "
            "to providers that have them, or use method='structured'."
        )
    return reply


def _grammar(labels: list[str]) -> str:
    return f"root ::= {' | '.join(map(json.dumps, labels))}"
