from tests.lessons.attempts import code, solution, starter

INDICES = ("padding=1)", "padding=1, return_indices=True)[0]")
FLOAT = ("np.hanning(8))", "np.hanning(8)).float()")

WRONG = {
    "09.1": [
        starter("hidden(x)", "F.linear(x, hidden.weight, hidden.bias)", says="linear_backward"),
        starter("hidden(x)", "x @ hidden.weight.T + hidden.bias", says="linear_backward"),
        solution(" + last.bias", "", says="scores changed"),
        solution("last.weight.T", "last.weight.data.T", says="penalty's gradient is wrong"),
        solution("last.bias", "last.bias.data", says="the scores' own is not"),
    ],
    "09.2": [
        starter(*INDICES, says="float64"),
        starter(*INDICES, "* window", "* window.float()", says="float64"),
        starter(*INDICES, ".to(spectrogram.device)", "", says="float64"),
        solution(
            "from_numpy(np.hanning(8))",
            "tensor(np.hanning(8), device=conv.weight.device)",
            says="float64",
        ),
        starter(*FLOAT, says="return_indices"),
        starter(*FLOAT, "max_pool2d", "avg_pool2d", says="scores changed"),
        solution("spectrogram * window", "spectrogram", says="scores changed"),
        solution("features.tanh()", "features.detach().tanh()", says="not computed from"),
    ],
}
ALSO_RIGHT = {
    "09.1": [
        code(
            "def score(hidden, last, x):\n"
            "    features = torch.addmm(hidden.bias, x, hidden.weight.t()).tanh()\n"
            "    return torch.einsum('bi,oi->bo', features, last.weight) + last.bias"
        )
    ],
    "09.2": [
        starter(
            *INDICES, "torch.from_numpy(np.hanning(8))", "torch.hann_window(8, periodic=False)"
        ),
        starter(*INDICES, "spectrogram.device", "spectrogram"),
    ],
}
