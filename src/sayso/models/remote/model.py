"""A language model behind an API: each read is one call, or a few."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sayso.config import LOGIT_METHODS, Api, ReasoningConfig, Settings
from sayso.core.answers import Reading, Usage
from sayso.core.images import plain_text
from sayso.core.model import CheckedQuestion, CheckedQuestions, Decider, Identity, Trace
from sayso.core.questions import outcomes
from sayso.core.scoring import Decision
from sayso.core.states import transcript
from sayso.errors import MalformedAnswerError, ProviderError, SaysoError, located, quote
from sayso.lm.model import EarlierRelease, LanguageModel
from sayso.lm.prompts.formats import corrected
from sayso.lm.prompts.json_answers import DiscreteQuestion, StructuredQuestion
from sayso.lm.prompts.verbalizers import REMINDER, LetteredQuestion
from sayso.lm.readouts.api import JsonReadout, LetterReadout, OnlyAnswerReadout
from sayso.lm.readouts.reasoning import ReasonedReadout
from sayso.lm.reads import GeneratedText, LogitRead, Read, Reader, Readout, ReadResult, Scores, TextRead
from sayso.models.remote.apis.base import ApiFormat, Completion, CompletionRequest
from sayso.models.remote.logits import VerbalizerLogits, read_top_logprobs
from sayso.models.remote.probing import Capabilities, Listing, probe
from sayso.models.remote.served import ServedModel
from sayso.util.tasks import Task


class RemoteModel(ServedModel, LanguageModel):
    capabilities: Capabilities

    def __init__(self, settings: Settings, sdk_client: object, release: EarlierRelease | None = None) -> None:
        LanguageModel.__init__(self, settings, release)
        ServedModel.__init__(self, settings, sdk_client)

    def __reduce__(self) -> tuple[object, ...]:
        return *super().__reduce__(), {"release": self.release}

    async def probe(self, listing: Listing) -> None:
        self.capabilities = await probe(self.connection, _api_format(self.api), listing, self.settings)

    def identity(self) -> Task[Identity]:
        listing = yield from self.connect()
        options = self.served_options(self.capabilities.method, self.capabilities.has_prefill) | self.shared_options()
        return Identity(listing.weights, wording=self.wording, options=options)

    def prepare(self, questions: CheckedQuestions) -> Task[Decider]:
        yield from self.connect()  # The method decides the wording.
        return (yield from super().prepare(questions))

    def readout(self, question_id: str, asked: CheckedQuestion) -> Readout:
        return self.with_transcripts_as_evidence(self._readout(question_id, asked))

    def _readout(self, question_id: str, asked: CheckedQuestion) -> Readout:
        question, method = asked.question, self.capabilities.method
        if len(outcomes(question)) == 1:
            return OnlyAnswerReadout()
        reasoning, state_last = self.settings.reasoning, self.settings.prompt != "state_first"
        native = reasoning is not None and self._reasons_natively(reasoning)
        readout: Readout
        if method in LOGIT_METHODS:
            lettered = LetteredQuestion(question, self.capabilities.has_prefill)
            readout = LetterReadout(question_id, lettered, asked.examples, state_last)
        else:
            worded = StructuredQuestion(question) if method == "structured" else DiscreteQuestion(question)
            readout = JsonReadout(question_id, worded, asked.examples, state_last, reasoning if native else None)
            if native:
                return readout
        return ReasonedReadout(question_id, readout, reasoning, native) if reasoning else readout

    def reader(self, trace: Trace) -> Reader:
        trace.method = self.capabilities.method
        return _RemoteReader(self, trace)

    def _reasons_natively(self, reasoning: ReasoningConfig) -> bool:
        if reasoning.mode == "auto":
            return self.api != "chat_completions" or bool(reasoning.effort)
        return reasoning.mode == "native"


class _RemoteReader(Reader):
    def __init__(self, model: RemoteModel, trace: Trace) -> None:
        self._model = model
        self._trace = trace
        endpoint = replace(model.capabilities.endpoint, spent=trace.spent)
        self._capabilities = replace(model.capabilities, endpoint=endpoint)
        self._missing: dict[str, tuple[str, ...]] = {}

    def read(self, reads: Sequence[Read]) -> Task[list[ReadResult]]:
        results: list[ReadResult] = yield self._model.loop.submit(lambda: asyncio.gather(*map(self._read, reads)))
        return results

    def decision(self, question_id: str, probabilities: list[float]) -> Decision:
        return Decision(probabilities, missing_labels=self._missing.get(question_id, ()))

    async def _read(self, read: Read) -> ReadResult:
        """A failure is a result too, so that the other questions keep the answers that were paid for."""
        assert isinstance(read, LogitRead | TextRead)
        try:
            with located("questions", read.question_id):
                if isinstance(read, LogitRead):
                    return await self._model.in_time(partial(self._read_logits, read), self._trace.started_at)
                return await self._model.in_time(partial(self._read_text, read), self._trace.started_at)
        except SaysoError as error:
            return error

    async def _read_logits(self, read: LogitRead) -> Scores:
        found = await read_logits(self._capabilities, read, wants_mass=self._trace.readings is not None)
        if found.missing:
            self._missing[read.question_id] = found.missing
        self._record(read, label_token_ids=found.token_ids, logits=found.logits, label_mass=found.mass)
        return found.logits

    async def _read_text(self, read: TextRead) -> GeneratedText:
        request = CompletionRequest(read.prompt, read.max_tokens, schema=read.schema, thinking=read.thinking)
        reply = await self._capabilities.endpoint.ask(request)
        text = GeneratedText(reply.text, reply.thinking, reply.truncated)
        is_analysis = read.schema is None
        if is_analysis:  # All of it is reasoning, whether or not the server calls it that.
            unnamed = reply.usage.output_tokens - reply.usage.reasoning_tokens
            self._trace.spent.append(Usage(input_tokens=0, reasoning_tokens=max(unnamed, 0)))
        if reasoning := text.whole if is_analysis else text.thought:
            self._trace.reasoning[read.question_id] = reasoning
        self._record(read, reply=reply.text)
        return text

    def _record(self, read: LogitRead | TextRead, **found: object) -> None:
        if self._trace.readings is not None:
            # The server applies the chat template, so only the turns are known.
            shown = f"{plain_text(transcript(read.prompt.turns))}\nassistant: {read.prompt.prefill}"
            reading = Reading.model_validate({"prompt": shown, **found})
            self._trace.readings.setdefault(read.question_id, []).append(reading)


def _api_format(api: Api) -> ApiFormat:
    """Each imports its own SDK, and a user needs only one."""
    if api == "messages":
        from sayso.models.remote.apis.messages import MessagesFormat

        return MessagesFormat()
    from sayso.models.remote.apis.openai_apis import ChatFormat, ResponsesFormat

    return ResponsesFormat() if api == "responses" else ChatFormat()


async def read_logits(capabilities: Capabilities, read: LogitRead, wants_mass: bool) -> VerbalizerLogits:
    """Exactly where the server can give them, and else from its list of likeliest tokens."""
    reply = None
    if capabilities.method == "grammar":
        # A grammar picks the token, but the list is made before it applies, and may still lack labels.
        reply = await _generate(capabilities, read)
        if (listed := read_top_logprobs(read, reply.positions)) and not listed.missing:
            return listed
    if capabilities.exact and (scores := await capabilities.exact.score(capabilities.endpoint, read, wants_mass)):
        return scores
    reply = reply or await _generate(capabilities, read)
    if scores := read_top_logprobs(read, reply.positions):
        return scores
    if not read.prompt.exact:
        reply = await _generate(capabilities, replace(read, prompt=corrected(read.prompt, REMINDER)))
        if scores := read_top_logprobs(read, reply.positions):
            return scores
    raise MalformedAnswerError(
        f"the model began {quote(reply.text)}, with no label among its likely tokens. Add examples, switch its "
        "thinking off, or use method='structured'."
    )


async def _generate(capabilities: Capabilities, read: LogitRead) -> Completion:
    labels = [spellings[0] for spellings in read.verbalizers.values()]
    call = CompletionRequest(read.prompt, max(len(label.strip()) for label in labels), top=capabilities.most_listed)
    if capabilities.method == "grammar":
        call = replace(call, fields=capabilities.endpoint.server.grammar(_grammar(labels)))
    reply = await capabilities.endpoint.ask(call)
    if not reply.positions:
        raise ProviderError(
            f"{capabilities.endpoint.connection.sdk.address} sent no log-probabilities this time. If it is a router, "
            "hold it to providers that have them, or use method='structured'."
        )
    return reply


def _grammar(labels: list[str]) -> str:
    return f"root ::= {' | '.join(map(json.dumps, labels))}"
