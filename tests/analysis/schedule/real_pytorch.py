"""Asks the real PyTorch about schedules. Runs in its own Python: `real_pytorch.py FOLDER`.

It loads each `FOLDER/load/*.FORMAT.csv`, trains on each `FOLDER/run/*.FORMAT.csv` with two
processes, dumps its built-in schedules to `FOLDER/builtin`, and writes `FOLDER/answers.json`.
"""

import itertools
import json
import multiprocessing
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, schedules

BUILTIN = ["Interleaved1F1B", "InterleavedZeroBubble", "LoopedBFS", "ZBVZeroBubble", "DualPipeV"]


def stand_ins(ranks, stages):
    """Building and loading a schedule reads only these attributes of a stage."""
    sizes = {"num_stages": stages, "group_size": ranks, "group_rank": 0}
    return [SimpleNamespace(submod=torch.nn.Identity(), **sizes) for _ in range(stages // ranks)]


def load(path):
    _, sizes, format_, _ = path.name.split(".")
    ranks, stages, microbatches = map(int, sizes.split("-"))
    runtime = schedules._PipelineScheduleRuntime(stand_ins(ranks, stages), microbatches)
    try:
        runtime._load_csv(path, format_)
    except Exception as error:
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return "loaded"


def dump_builtins(folder):
    folder.mkdir()
    for name, ranks, local, microbatches in itertools.product(
        BUILTIN, (2, 3, 4), (2, 4), (2, 4, 8, 9)
    ):
        try:
            kind = schedules.get_schedule_class(name)
            schedule = kind(stand_ins(ranks, ranks * local), microbatches)
        except ValueError:
            continue  # Not every schedule takes every size.
        for format_ in ("compute_only", "compute_comms"):
            stem = f"{name}.{ranks}-{ranks * local}-{microbatches}"
            schedule._dump_csv(folder / f"{stem}.{format_}.csv", format_)


def train(rank, folder):
    """Two profiled steps of 4 stages and 4 microbatches, against the same model run whole."""
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    ratios = {}
    for path in sorted(folder.glob("*.csv")):
        name, format_, _ = path.name.split(".")
        torch.manual_seed(0)
        layers = [torch.nn.Linear(4, 4) for _ in range(4)]
        inputs, target, loss = torch.randn(8, 4), torch.randn(8, 4), torch.nn.MSELoss()
        whole = loss(torch.nn.Sequential(*layers)(inputs), target)
        (expected,) = torch.autograd.grad(whole, layers[0].weight)
        stages = [PipelineStage(layers[i], i, 4, torch.device("cpu")) for i in (rank, rank + 2)]
        runtime = schedules._PipelineScheduleRuntime(stages, 4, loss_fn=loss)
        runtime._load_csv(path, format_)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            for _ in range(2):
                layers[0].zero_grad()
                runtime.step(inputs) if rank == 0 else runtime.step(target=target)
        profile.export_chrome_trace(str(folder / f"{name}.rank{rank}.json"))
        if rank == 0:
            ratios[name] = (layers[0].weight.grad / expected).flatten().tolist()
    dist.barrier()
    (folder / f"ratios{rank}").write_text(json.dumps(ratios))


def main(folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    loads = {path.name.split(".")[0]: load(path) for path in (folder / "load").iterdir()}
    dump_builtins(folder / "builtin")
    # Forked, so that torch is imported only once.
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=train, args=(r, folder / "run"), daemon=True) for r in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(100)
        assert process.exitcode == 0
    ratios = json.loads((folder / "run/ratios0").read_text())
    (folder / "answers.json").write_text(json.dumps({"loads": loads, "gradient_ratios": ratios}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
