from tests.lessons.attempts import solution, starter

CUT = ("loss.backward()", "loss = loss.detach(); loss.requires_grad = True; loss.backward()")

WRONG = {
    "01.1": [
        starter("backward()", "backward(retain_graph=True)", says="got a gradient too"),
        starter("critic(fake)", "critic(fake).detach()", says="critic's gradient is"),
        starter(*CUT, says="critic got no gradient"),
        starter(
            "    fake =", "    generator.requires_grad_(False)\n    fake =", says="left frozen"
        ),
    ],
    "01.2": [
        starter("generator(noise)", "generator(noise).detach()", says="generator got no gradient"),
        starter(*CUT, says="generator got no gradient"),
        solution("critic.requires_grad_(True)", "pass", says="left frozen"),
    ],
}
ALSO_RIGHT = {
    "01.1": [starter("    fake =", "    with torch.no_grad():\n        fake =")],
    "01.2": [starter("backward()", "backward(inputs=list(generator.parameters()))")],
}
