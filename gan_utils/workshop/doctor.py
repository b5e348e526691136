"""`gan-utils doctor`: check an installation before the day, and give a remedy for each problem."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
import textwrap
import threading
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from gan_utils.workshop import probes

PATIENCE = 180.0  # seconds for one probe: a first import of torch from a slow disk takes long
_NEED_TORCH = ("torchvision", "data", "cpu", "cuda", "mps")


class Result(NamedTuple):
    name: str
    verdict: str  # "ok", "skipped" or "PROBLEM"
    detail: str
    remedy: str = ""


def doctor_command() -> int:
    """Exit status: 0 when all is well, 1 with any problem."""
    print(f"Python {platform.python_version()} on {platform.platform()}, in {sys.prefix}\n")
    problems = 0
    for result in check_versions():
        problems += _show(result)
    print()
    for result in run_probes(list(probes.PROBES)):
        problems += _show(result)
    print(f"\nProblems: {problems}. Mend the first, then ask again." if problems else "\nAll set.")
    return 1 if problems else 0


def _show(result: Result) -> bool:
    text = f"{result.detail}\nRemedy: {result.remedy}" if result.remedy else result.detail
    line = f"{result.verdict:8} {result.name:12} {textwrap.indent(text, ' ' * 22).lstrip()}"
    encoding = sys.stdout.encoding or "utf-8"  # an error's text may not fit an old console
    print(line.encode(encoding, "replace").decode(encoding), flush=True)
    return result.verdict == "PROBLEM"


def check_versions() -> Iterator[Result]:
    """Compare what is installed with the package's own requirements, importing none of it."""
    try:
        course = metadata.distribution("gan-autograd-clinic")
    except metadata.PackageNotFoundError:
        remedy = f"In the course's folder, run {_python('pip install -e .')}"
        yield Result("gan_utils", "PROBLEM", "not installed, so notebooks cannot import it", remedy)
        return
    yield Result("gan_utils", "ok", course.version)
    for requirement in course.requires or []:
        if ";" in requirement:  # an extra
            continue
        name, _, oldest = requirement.partition(">=")
        remedy = _install(f'"{requirement}"')
        try:
            version = metadata.version(name)
        except metadata.PackageNotFoundError:
            yield Result(name, "PROBLEM", "not installed", remedy)
            continue
        if _numbers(version) < _numbers(oldest):
            yield Result(name, "PROBLEM", f"{version}, but the course needs {oldest}", remedy)
        else:
            yield Result(name, "ok", version)


def run_probes(names: list[str]) -> Iterator[Result]:
    """One child runs them all. If it dies, the probe it was on is blamed and a new one goes on."""
    waiting = list(names)
    while waiting:
        for verdict, detail in _answers(list(waiting)):
            name = waiting.pop(0)
            yield Result(name, verdict, detail, _remedy(name) if verdict == "PROBLEM" else "")
            if name == "torch" and verdict == "PROBLEM":
                yield from (
                    Result(n, "skipped", "needs torch") for n in waiting if n in _NEED_TORCH
                )
                waiting = [n for n in waiting if n not in _NEED_TORCH]
                break


def _answers(names: list[str]) -> Iterator[tuple[str, str]]:
    child = subprocess.Popen(
        [sys.executable, "-P", probes.__file__, *names],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    with child:
        try:
            for _ in names:
                answer = _next_answer(child)
                yield answer
                if child.returncode is not None:
                    return
        except BaseException:  # Ctrl-C, or the caller wants no more answers
            child.kill()
            raise


def _next_answer(child: subprocess.Popen[str]) -> tuple[str, str]:
    alarm = threading.Timer(PATIENCE, child.kill)
    alarm.start()
    last_words = ""
    try:
        for line in child.stdout or ():
            if line.startswith(probes.ANSWER):
                verdict, detail = json.loads(line.removeprefix(probes.ANSWER))
                return verdict, detail
            last_words = line.strip() or last_words
        status = child.wait()
        alarm.join(0.1)
        if not alarm.is_alive():
            return "PROBLEM", f"no answer in {PATIENCE:.0f} seconds"
        return "PROBLEM", f"it crashed Python (exit status {status}). {last_words}".strip()
    finally:
        alarm.cancel()


def _remedy(name: str) -> str:
    pair = _install("--force-reinstall torch torchvision")
    course = "Install the course again, from a fresh clone or wheel."
    use_cpu = 'Until then, train with device="cpu" or --device cpu.'
    if sys.platform == "win32":
        pair += "\nIf the message names a DLL, install the Microsoft Visual C++ Redistributable."
    return {
        "torch": pair,
        "torchvision": f"It must match torch, so install them together: {pair}",
        "data": course,
        "cpu": pair,
        "cuda": f"Update the NVIDIA driver, and get a torch built for this GPU. {use_cpu}",
        "mps": f"Update macOS and torch. {use_cpu}",
        "kernel": f"Point the kernel here: {_python('ipykernel install --sys-prefix')}\n"
        f"If `{_python('jupyter kernelspec list')}` still shows another python3, remove that one.",
        "widgets": f"{_install('--force-reinstall ipywidgets jupyterlab_widgets')}\nIf it is "
        f"disabled: {_python('jupyter labextension enable @jupyter-widgets/jupyterlab-manager')}",
        "pictures": _install("--force-reinstall pygraphviz matplotlib"),
        "lessons": course,
    }[name]


def _install(arguments: str) -> str:
    if (Path(sys.prefix) / "conda-meta").is_dir():  # pip would put a second copy over conda's
        arguments = re.sub(r"\btorch\b", "pytorch", arguments)
        return f"conda install -c conda-forge {arguments}"
    return _python(f"pip install {arguments}")


def _python(module_and_arguments: str) -> str:
    """A command that reaches this environment whether or not it is activated."""
    quote = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return f"{quote([sys.executable])} -m {module_and_arguments}"


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
