"""Export seeded OpInfo samples and random graphs as test cases, several to a program."""

import argparse
import functools
import gc
import logging
import random
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import opinfo
import random_graphs
import torch
from cases import PRECISION, SINGLE_PRECISION, Call, write_case
from executorch.exir import EdgeCompileConfig, to_edge
from opinfo import Sample
from torch._export import utils
from torch.utils import _pytree as pytree

GRAPHS_TO_A_GROUP = 4
GROUPS_TO_A_PROGRAM = 5


class Pack(torch.nn.Module):
    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        self.samples = samples

    def forward(self, *inputs: torch.Tensor) -> list[list[torch.Tensor]]:
        rest = iter(inputs)
        return [pytree.tree_leaves(s.function(*(next(rest) for _ in s.inputs))) for s in self.samples]


def prepare_exporter() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_grad_enabled(False)
    # Each export would list all of PyTorch's operators anew, which is nearly half of its time.
    utils._collect_all_valid_cia_ops_for_namespace = functools.cache(utils._collect_all_valid_cia_ops_for_namespace)
    torch.fx.config.do_not_emit_stack_traces = True
    gc.freeze()


def _agree(a: torch.Tensor, b: torch.Tensor) -> bool:
    precision = PRECISION.get(a.dtype, SINGLE_PRECISION) / 2 if a.is_floating_point() or a.is_complex() else 0
    return (a.dtype, a.shape) == (b.dtype, b.shape) and torch.allclose(a, b, precision, precision / 100, True)


def export_pack(name: str | Path, samples: Sequence[Sample], preserved: Sequence[Any] = ()) -> None:
    """`samples` in case.json names each output's sample.

    Where the exporter's decompositions change an answer, no runtime can give the module's. Those samples are
    listed as `changed`, and those outputs expect what eager PyTorch makes of the exported graph.
    """
    inputs = [x for sample in samples for x in sample.inputs]

    def fresh() -> tuple[torch.Tensor, ...]:
        return tuple(x.clone() for x in inputs)

    model = Pack(samples)
    config = EdgeCompileConfig(_check_ir_validity=False, preserve_ops=list(preserved))
    edge = to_edge(torch.export.export(model, fresh()), compile_config=config)
    answers, exported = model(*fresh()), edge.exported_program().module(check_guards=False)(*fresh())
    changed = set()
    for sample, ours, theirs in zip(samples, answers, exported, strict=True):
        for i, output in enumerate(theirs):
            if not _agree(ours[i], output):
                ours[i] = output
                changed.add(sample.name)
    program = edge.to_executorch()
    plan = program.executorch_program.execution_plan[0]
    if len(plan.outputs) != len(pytree.tree_leaves(answers)):
        raise ValueError("a sample writes to its input")
    write_case(
        name,
        program,
        [Call(inputs, answers)],
        samples=[sample.name for sample, outputs in zip(samples, answers, strict=True) for _ in outputs],
        changed=sorted(changed),
        operators=sorted(f"{op.name}.{op.overload}".rstrip(".") for op in plan.operators),
    )


def export_what_exports(folder: Path, groups: Sequence[Sequence[Sample]]) -> None:
    """One program for all the groups, since an export's cost is mostly fixed; or failing that, one for each."""
    try:
        export_pack(folder, [sample for group in groups for sample in group])
    except Exception as error:
        if len(groups) == 1:
            print(f"{groups[0][0].name} and its group do not export: {str(error)[:120]!r}", flush=True)
            return
        for number, group in enumerate(groups):
            export_what_exports(folder.with_name(f"{folder.name}.{number}"), [group])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=int, default=8, help="for each OpInfo operator")
    parser.add_argument("--graphs", type=int, default=300)
    parser.add_argument("-k", default="", metavar="REGEX", help="only the OpInfo operators whose name matches")
    options = parser.parse_args()
    prepare_exporter()
    operators = opinfo.operators(options.k)
    names = [*operators, *(f"graph{n}" for n in range(options.graphs // GRAPHS_TO_A_GROUP))]
    random.Random(options.seed).shuffle(names)

    def group_of(name: str) -> list[Sample]:
        rng = random.Random(f"{name}-{options.seed}")
        torch.manual_seed(rng.getrandbits(32))
        if name in operators:
            return list(opinfo.draw(name, operators[name], options.samples, rng))
        return [random_graphs.draw(f"{name}-{n}", rng) for n in range(GRAPHS_TO_A_GROUP)]

    for first in range(0, len(names), GROUPS_TO_A_PROGRAM):
        chosen = names[first : first + GROUPS_TO_A_PROGRAM]
        if groups := list(filter(None, map(group_of, chosen))):
            export_what_exports(options.folder.resolve() / f"{'+'.join(chosen)[:150]}-{options.seed}", groups)


if __name__ == "__main__":
    main()
