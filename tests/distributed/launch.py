"""Real gloo ranks on the loopback interface."""

import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import ExitStack, suppress
from datetime import timedelta

import psutil
import torch
import torch.distributed as dist

import tests.loader.tools  # noqa: F401

LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1], "OMP_NUM_THREADS": "1"}


def run_ranks(world_size, fn, *args, variables=False):
    """Each rank's `fn(rank, *args)`. Rank 0 holds the store, and `variables` also sets torchrun's."""
    context = multiprocessing.get_context("forkserver")
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        ranks, port = [], listener.getsockname()[1]
        for rank in range(world_size):
            receiver, sender = context.Pipe(duplex=False)
            place = (rank, world_size, port, None if rank else listener, variables, dict(os.environ))
            process = context.Process(target=_rank, args=(*place, sender, fn, args))
            process.start()
            sender.close()
            stack.callback(process.join)
            stack.callback(process.kill)
            ranks.append((process, stack.enter_context(receiver)))
        listener.close()
        outcomes = [pickle.loads(receiver.recv_bytes()) for _, receiver in ranks]
        for process, _ in ranks:
            process.join(30)
    problems = [problem for _, problem in outcomes if problem]
    assert not problems, "\n".join(problems)
    return [result for result, _ in outcomes]


def _rank(rank, world_size, port, listener, variables, environment, sender, fn, args):
    multiprocessing.set_start_method("fork", force=True)
    torch.set_num_threads(1)
    os.environ.update(environment | LOOPBACK)
    if variables:
        os.environ.update(
            RANK=str(rank), LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
        )
        os.environ.update(WORLD_SIZE=str(world_size), LOCAL_WORLD_SIZE=str(world_size))
    limit = timedelta(seconds=90)
    descriptor = listener and listener.detach()
    store = dist.TCPStore("127.0.0.1", port, world_size, rank == 0, limit, master_listen_fd=descriptor)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size, timeout=limit)
    dist.barrier()
    try:
        outcome = fn(rank, *args), None
    except BaseException:
        outcome = None, f"rank {rank}: {traceback.format_exc()}"
    sender.send_bytes(pickle.dumps(outcome))


def torchrun(*arguments):
    """Run a script on two ranks, and return what they printed."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={port}", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | LOOPBACK, **pipes) as launcher:
        try:
            printed, errors = launcher.communicate(timeout=170)
        finally:
            with suppress(psutil.NoSuchProcess):
                if launcher.poll() is None:
                    for process in psutil.Process(launcher.pid).children(recursive=True):
                        process.send_signal(signal.SIGKILL)
            launcher.kill()
    assert launcher.returncode == 0, errors
    return printed
