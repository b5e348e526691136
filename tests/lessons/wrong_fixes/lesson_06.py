from tests.lessons.attempts import solution, starter

WRONG = {
    "06.1": [
        solution("create_graph", "retain_graph", says="has no graph"),
        solution(".flatten(1)", "", says="over one axis"),
        solution(".sum()", ".mean()", says="too small by the batch size"),
        solution(".norm(dim=1)", ".norm()", says="whole batch"),
        solution(", create_graph=True", "", ".mean()", ".mean().requires_grad_()", says="no graph"),
    ],
    "06.2": [
        starter("(-1, 1)", "(-1, 1, 1)", says="NaN"),
        solution("(-1, 1, 1)", "(-1, 1)", says="broadcast"),
        solution("gradient.flatten", "gradient.detach().flatten", says="has no graph"),
    ],
}
ALSO_RIGHT = {
    "06.1": [solution(".sum()", ".mean()", "gradient.flatten", "(gradient * len(real)).flatten")],
    "06.2": [starter("(-1, 1)", "(-1, 1, 1)", ".sqrt()", ".add(1e-12).sqrt()")],
}
