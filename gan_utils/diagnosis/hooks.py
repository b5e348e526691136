"""Connect the recorder to PyTorch, and take every connection away again.

Nothing here may change what the user's code computes, so all recording goes through `_guard`.
"""

import functools
import os
import threading
import traceback
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.overrides import TorchFunctionMode

from gan_utils.diagnosis import internals
from gan_utils.diagnosis import operations as ops
from gan_utils.diagnosis.recorder import Recorder
from gan_utils.diagnosis.sites import Locator
from gan_utils.diagnosis.tracer import tensors_in, versions_of

_SEEDS = {
    Tensor.backward: "gradient",
    torch.autograd.backward: "grad_tensors",
    torch.autograd.grad: "grad_outputs",
}
_connected: "weakref.WeakSet[Hooks]" = weakref.WeakSet()


def _silence_in_child() -> None:
    for hooks in _connected:
        hooks.active = False


if hasattr(os, "register_at_fork"):  # a DataLoader's workers would inherit the hooks
    os.register_at_fork(after_in_child=_silence_in_child)


class Hooks(TorchFunctionMode):
    def __init__(self, locator: Locator, between_steps: Callable[[int, int], None]) -> None:
        super().__init__()
        self.recorder = Recorder(locator, self._guard)
        self.active = False
        self.own_failure: str | None = None
        self._between_steps = between_steps
        self._thread = threading.get_ident()
        self._stepping: list[Optimizer] = []  # one optimizer may wrap another
        self._has_closure = False
        self._undo = ExitStack()

    def connect(self) -> None:
        with ExitStack() as undo:
            undo.callback(self.recorder.close)
            undo.enter_context(register_optimizer_step_pre_hook(self._before_step))
            undo.enter_context(register_optimizer_step_post_hook(self._after_step))
            self._follow(undo, nn.Module, "__init__", self._module_built)
            self._follow(undo, Optimizer, "__init__", self._optimizer_built)
            self._follow(undo, type(torch.autograd.Variable), "__call__", self._variable_made)
            self._follow(undo, torch.inference_mode, "__enter__", self._inference_began)
            undo.enter_context(self)
            self._undo = undo.pop_all()
        _connected.add(self)
        self.active = True

    def disconnect(self, error: BaseException | None) -> None:
        try:
            self._guard(self.recorder.finish, error)
        finally:
            self.active = False
            self._undo.close()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or not self.active:
            return function(*args, **kwargs)
        if function in _SEEDS:
            return self._run_pass(function, args, kwargs)
        if self._stepping and not self._has_closure:
            return function(*args, **kwargs)
        name = ops.name_of(function)
        if name in ops.QUESTIONS:
            return function(*args, **kwargs)
        before = self._guard(self._before_call, function, args, kwargs)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            self._guard(self.recorder.fail, error, None)
            raise
        if before is not None:
            self._guard(self._after_call, name, args, kwargs, before, result)
        return result

    def _guard(self, record: Callable[..., Any], *args: Any) -> Any:
        """Run a piece of the diagnoser. If it fails, stop watching and let the user's code run."""
        if not self.active:
            return None
        try:
            with internals.unwatched():
                return record(*args)
        except Exception:
            self.active, self.own_failure = False, traceback.format_exc()
            return None

    def _before_call(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function is internals.SET_GRAD_MODE:
            if not args[0] and torch.is_grad_enabled():
                self.recorder.tracer.grad_mode_off = self.recorder.locator.here()
            return None
        tensors = tensors_in((*args, *kwargs.values()) if kwargs else args)
        return tensors, versions_of(tensors)

    def _after_call(self, name: str, args: Any, kwargs: Any, before: Any, result: Any) -> None:
        recorder, (tensors, versions) = self.recorder, before
        if name == "get_grad":
            if result is not None:
                recorder.read_gradient(tensors[0], internals.unwrap(result))
        elif name in ("set_grad", "set_data"):
            recorder.assign(name, tensors[0], args[1])
        elif name in ("requires_grad", "set_requires_grad"):
            recorder.tracer.call_of(tensors[0], recorder.locator.here())
        else:
            writes = recorder.tracer.record(name, (args, kwargs), tensors, versions, result)
            for target, inputs in writes:
                recorder.written(name, target, inputs, by_optimizer=bool(self._stepping))

    def _run_pass(self, function: Any, args: Any, kwargs: Any) -> Any:
        if not self._has_closure:
            self._stepping.clear()  # a step that raised never reached its second hook
        self._guard(self.recorder.end_steps_by_hand)
        self._pause()
        running = self._guard(self._begin_pass, function, args, kwargs)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            self._guard(self.recorder.fail, error, running)
            raise
        self._guard(self.recorder.end_pass, running, result)
        return result

    def _begin_pass(self, function: Any, args: Any, kwargs: Any) -> Any:
        roots = [args[0]] if isinstance(args[0], Tensor) else list(args[0])
        options = {**kwargs, "roots": roots, "seed": kwargs.get(_SEEDS[function])}
        options["transformed"] = any(
            isinstance(r, Tensor) and internals.is_wrapped(r) for r in roots
        )
        if len(args) > 1:
            options["inputs"] = args[1]
        elif isinstance(options.get("inputs"), dict):
            options["inputs"] = list(options["inputs"].values())
        elif hasattr(options.get("inputs"), "__next__"):  # as in inputs=critic.parameters()
            options["inputs"] = kwargs["inputs"] = tuple(options["inputs"])
        return self.recorder.begin_pass(function is not torch.autograd.grad, options)

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        if not self._stepping:
            self._has_closure = any(map(callable, (*args[1:], *kwargs.values())))
            if not self._has_closure:  # with one, the gradients do not exist yet
                self._guard(self.recorder.step, optimizer)
        self._stepping.append(optimizer)

    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        del self._stepping[-1:]
        if not self._stepping:
            if self._has_closure:
                self._has_closure = False
                self._guard(self.recorder.step, optimizer)
            self._pause()

    def _pause(self) -> None:
        self._between_steps(self.recorder.history.step_count, self.recorder.history.pass_count)

    def _follow(self, undo: ExitStack, owner: type, name: str, after: Callable[..., None]) -> None:
        """Call `after` after a method for which PyTorch has no hook."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not torch.compiler.is_compiling() and threading.get_ident() == self._thread:
                self._guard(after, args, result)
            return result

        if name in vars(owner):
            undo.callback(setattr, owner, name, original)
        else:
            undo.callback(delattr, owner, name)
        setattr(owner, name, method)

    def _module_built(self, args: Any, _: None) -> None:
        self.recorder.locator.layer_of(args[0]).built = self.recorder.locator.here().line

    def _optimizer_built(self, args: Any, _: None) -> None:
        self.recorder.built(args[0])

    def _inference_began(self, args: Any, _: None) -> None:
        self.recorder.tracer.grad_mode_off = self.recorder.locator.here()

    def _variable_made(self, args: Any, result: Tensor) -> None:
        """`Variable(x)` detaches x, and no function mode sees it."""
        tracer, site = self.recorder.tracer, self.recorder.locator.here()
        for source in tensors_in(args[1:2]):
            old = tracer.call_of(source, site)
            call = tracer.new("Variable", site, (old,), result.detach())
            call.alias_of = old.origin
            tracer.calls.set(result, call)
            tracer.retrack(result, call, site)
