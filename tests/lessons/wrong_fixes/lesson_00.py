from tests.lessons.attempts import starter

WRONG = {
    "00.1": [
        starter("...", "weight", says="not the gradient"),
        starter("...", "loss", says="should have shape [3]"),
        starter("...", "loss.item()", says="yours is a float"),
        starter("...", "wieght.grad", says="NameError"),
    ]
}
ALSO_RIGHT = {"00.1": [starter("...", "2 * weight")]}
