"""Chat with pretrained SmolLM2 through etd's Python binding.

    smollm2.py export smollm2.pte
    smollm2.py chat smollm2.pte "Why is the sky blue?"
    smollm2.py check smollm2.pte build/daemon/etd

Needs: pip install executorch transformers ./client/python
"""

import argparse
import contextlib
import itertools
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import etd
import numpy as np
import transformers

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 1024  # tokens in the cache
CHUNK = 64  # tokens in one call, at most


class Conversation:
    """A context, whose state is the KV cache, and the tokens that have yet to be fed to it."""

    def __init__(self, context: etd.Context, prompt: list[int], position: int = 0) -> None:
        self.context, self.pending, self.position = context, prompt, position

    def __iter__(self) -> "Conversation":
        return self

    def __next__(self) -> int:
        """The greedy next token."""
        while self.pending:
            chunk = self.pending[:CHUNK]
            (scores,) = self.context.run([chunk], np.arange(len(chunk)) + self.position)
            self.pending, self.position = self.pending[CHUNK:], self.position + len(chunk)
        self.pending = [int(scores[0, -1].argmax())]
        return self.pending[0]

    def save(self, path: Path) -> None:
        self.context.save(path)
        path.with_suffix(".json").write_text(json.dumps([self.pending, self.position]))

    @staticmethod
    def restore(context: etd.Context, path: Path) -> "Conversation":
        context.restore(path)
        return Conversation(context, *json.loads(path.with_suffix(".json").read_text()))


def prompt_for(tokenizer: Any, question: str) -> list[int]:
    chat = [{"role": "user", "content": question}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"])


def original() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype="float32").eval()


def export(path: Path) -> None:
    import torch
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
    from transformers.integrations.executorch import convert_and_export_with_cache

    model, length = original(), torch.export.Dim("length", max=CHUNK)
    cache = {"batch_size": 1, "max_cache_len": CONTEXT}
    model.generation_config = transformers.GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config=cache
    )
    shapes = {"input_ids": {1: length}, "cache_position": {0: length}}
    with torch.no_grad():
        exported = convert_and_export_with_cache(model, torch.tensor([[1, 2, 3]]), torch.arange(3), shapes)
    edge = to_edge_transform_and_lower(exported, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    path.write_bytes(edge.to_executorch().buffer)


def chat(path: Path, question: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORY)
    prompt, streamer = prompt_for(tokenizer, question), transformers.TextStreamer(tokenizer)
    if len(prompt) >= CONTEXT:
        raise SystemExit(f"the prompt has {len(prompt)} tokens, and the cache holds {CONTEXT}")
    with etd.open(path) as context:
        for token in itertools.islice(Conversation(context, prompt), CONTEXT - len(prompt)):
            if token == tokenizer.eos_token_id:
                break
            streamer.put(np.array([token]))
    streamer.end()


@contextlib.contextmanager
def own_daemon(program: Path, socket: Path) -> Iterator[etd.Client]:
    with subprocess.Popen([program, "--socket", socket]) as daemon:
        try:
            while not socket.exists() and daemon.poll() is None:
                time.sleep(0.01)
            with etd.Client(socket) as client:
                yield client
        finally:
            daemon.terminate()


def check(path: Path, daemon: Path, count: int = 64) -> None:
    """Two conversations interleave, and one outlives the daemon. Both must say what transformers says."""
    import torch

    tokenizer, model = transformers.AutoTokenizer.from_pretrained(REPOSITORY), original()
    prompts = [prompt_for(tokenizer, q) for q in ("Tell me a story about a fox.", "How does a compiler work?")]
    greedy = transformers.GenerationConfig(do_sample=False, max_new_tokens=count)
    wanted = [model.generate(torch.tensor([p]), greedy)[0, len(p) :].tolist() for p in prompts]

    with tempfile.TemporaryDirectory() as folder:
        socket, saved = Path(folder, "etd.sock"), Path(folder, "first.state")
        with own_daemon(daemon, socket) as client, client.open(path) as one, client.open(path) as other:
            first, second = Conversation(one, prompts[0]), Conversation(other, prompts[1])
            print(f"{len(client.status()['programs'])} program is loaded, for two conversations")
            said: list[list[int]] = [[], []]
            for step in range(count):
                if step == count // 2:
                    first.save(saved)
                said[0].append(next(first))
                said[1].append(next(second))
        with own_daemon(daemon, socket) as client, client.open(path) as again:
            resumed = list(itertools.islice(Conversation.restore(again, saved), count - count // 2))

    results = {
        "first": (said[0], wanted[0]),
        "second": (said[1], wanted[1]),
        "first, after a restart": (resumed, wanted[0][count // 2 :]),
    }
    for name, (got, want) in results.items():
        print(f"{name}: {len(got)} tokens, {'the same' if got == want else 'DIFFERENT'}: {tokenizer.decode(got)!r}")
    if any(got != want for got, want in results.values()):
        raise SystemExit("etd and transformers disagree")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    verbs = parser.add_subparsers(dest="verb", required=True)
    parsers = {verb: verbs.add_parser(verb) for verb in ("export", "chat", "check")}
    for one in parsers.values():
        one.add_argument("model", type=Path)
    parsers["chat"].add_argument("question")
    parsers["check"].add_argument("daemon", type=Path, help="the etd program, of which it starts its own")
    options = parser.parse_args()
    try:
        if options.verb == "export":
            export(options.model)
        elif options.verb == "chat":
            chat(options.model, options.question)
        else:
            check(options.model, options.daemon)
    except etd.Error as error:
        raise SystemExit(f"etd: {error}") from None


if __name__ == "__main__":
    main()
