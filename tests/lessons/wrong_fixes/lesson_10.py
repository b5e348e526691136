from tests.lessons.attempts import solution, starter

SAVED = "(x,) = ctx.saved_tensors"
IN = ("steps.reshape(length, batch, -1)", "steps.transpose(0, 1)")
OUT = ("output.reshape(batch, length, -1)", "output.transpose(0, 1)")

WRONG = {
    "10.1": [
        starter(
            SAVED,
            f"{SAVED}\n        if grad_mean is None or grad_square is None: return None",
            says="no gradient at all",
        ),
        solution("0 if grad_mean is None else grad_mean", "grad_mean", says="only the mean square"),
        solution("= 0 if", "= 1 if", says="the gradient is wrong"),
    ],
    "10.2": [
        starter(*IN, says="put back out of order"),
        starter(*OUT, says="At length 3"),
        starter("reshape", "contiguous().view", says="At length 3"),
        solution(", state)\n", ")\n", says="At length 1"),
        solution("output.transpose(0, 1)", "output", says="should have shape"),
        solution("output.transpose", "output.detach().transpose", says="graph is cut"),
    ],
}
ALSO_RIGHT = {
    "10.1": [starter("ctx.set_materialize_grads(False)", "pass")],
    "10.2": [starter(IN[0], "steps.permute(1, 0, 2)", OUT[0], "output.movedim(0, 1)")],
}
