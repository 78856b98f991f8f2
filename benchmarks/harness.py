"""Run contenders in processes of their own, and measure time and memory from outside."""

import importlib
import multiprocessing
import os
import threading
import time
import traceback
from contextlib import contextmanager, suppress

import psutil

from benchmarks.footage import TOOLS


class Remote:
    """A fresh process in which the functions of a module can be called."""

    def __init__(self, module, *, ffmpeg_libraries=False):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        environment = dict(os.environ)
        if ffmpeg_libraries:
            os.environ["LD_LIBRARY_PATH"] = str(TOOLS / "lib")
        self._process = context.Process(target=_serve, args=(module, theirs))
        self._process.start()
        theirs.close()
        os.environ.clear()
        os.environ.update(environment)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.tree():
            with suppress(psutil.Error):
                process.kill()
        self._process.join()

    def call(self, function, *arguments):
        self._pipe.send((function, arguments))
        if not self._pipe.poll(900):
            raise RuntimeError(f"{function}{arguments!r:.200} gave no answer in 15 minutes")
        failure, result = self._pipe.recv()
        if failure:
            raise RuntimeError(f"{function}{arguments!r:.200} failed:\n{failure}")
        return result

    def tree(self):
        root = psutil.Process(self._process.pid)
        return [root, *root.children(recursive=True)]

    def timed(self, function, *arguments):
        """Wall seconds, and CPU seconds of the whole process tree."""
        cpu, wall = self._cpu(), time.perf_counter()
        self.call(function, *arguments)
        return time.perf_counter() - wall, self._cpu() - cpu

    def _cpu(self):
        """The root's own clock is exact. Those of its workers tick a hundred times a second."""
        root, *workers = self.tree()
        own = time.clock_gettime(~root.pid << 3 | 2)  # Linux's number for a process's CPU clock.
        return own + sum(root.cpu_times()[2:4]) + sum(sum(worker.cpu_times()[:4]) for worker in workers)

    @contextmanager
    def peak_memory(self):
        """Yields a list whose one item becomes the tree's peak, in MB.

        That is the root's resident pages and its workers' private ones. A proportional size would give a
        discount on the libraries that the measuring process has loaded too.
        """
        peak, done = [0.0], threading.Event()

        def watch():
            while not done.wait(0.02):
                with suppress(psutil.Error):
                    root, *workers = self.tree()
                    size = root.memory_info().rss + sum(worker.memory_full_info().uss for worker in workers)
                    peak[0] = max(peak[0], size / 1e6)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield peak
        finally:
            done.set()
            watcher.join()


def _serve(module, pipe):
    multiprocessing.set_start_method("fork", force=True)
    functions = importlib.import_module(module)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((None, getattr(functions, function)(*arguments)))
        except Exception:
            pipe.send((traceback.format_exc(), None))
