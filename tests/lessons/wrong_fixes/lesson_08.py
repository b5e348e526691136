from tests.lessons.attempts import code, solution, starter

DECORATOR = ("    @once_differentiable\n", "")
GATE = "F.relu6(features + 3) / 6"

WRONG = {
    "08.1": [
        starter(*DECORATOR, says="cannot trace back to `x`"),
        solution("    def backward", "    @once_differentiable\n    def backward", says="twice"),
        solution("x.cos()", "x.detach().cos()", says="cannot trace back to `x`"),
        solution("return grad *", "return grad.detach() *", says="penalty's gradient is wrong"),
        solution("1 + 2 * x", "1 + x", says="their slope is not"),
        solution("x + x.sin() ** 2", "x + x.sin()", says="scores changed"),
    ],
    "08.2": [
        solution(GATE, "F.hardsigmoid(features)", says="hardsigmoid_backward"),
        solution("SDPBackend.MATH", "SDPBackend.FLASH_ATTENTION", says="flash_attention"),
        solution("use_reentrant=False", "use_reentrant=True", says="use_reentrant"),
        solution(GATE, "torch.sigmoid(features)", says="scores changed"),
        solution(GATE, "(features + 3) / 6", says="scores changed"),
        solution(GATE, "F.hardsigmoid(features).detach()", says="their slope is not"),
        solution("return ", "return torch.no_grad()(head)(features.mean(1))  # ", says="no graph"),
    ],
}
ALSO_RIGHT = {
    "08.1": [
        solution("2 * x.sin() * x.cos()", "torch.sin(2 * x)"),
        code("def Snake(x):\n    return x + x.sin() ** 2"),
    ],
    "08.2": [
        solution(f"features * {GATE}", "F.hardswish(features)"),
        solution(
            "checkpoint(head, features.mean(1), use_reentrant=False)", "head(features.mean(1))"
        ),
    ],
}
