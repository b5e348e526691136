"""Train the classifier behind `measure_quality`.

python gan_utils/assets/make_classifier.py MNIST_FOLDER

It learns from the 50,000 training digits that are not bundled, so the bundled ones, which every
generator is compared with, are as new to it as generated ones are.
"""

import sys

import torch
from torch.nn.functional import cross_entropy

from gan_utils.data import ASSETS, load_mnist
from gan_utils.quality import new_classifier

STEPS, BATCH_SIZE = 3000, 64

if __name__ == "__main__":
    torch.manual_seed(0)
    images, labels = load_mnist(sys.argv[1])
    bundled = len(load_mnist()[0])
    classifier = new_classifier()
    optimizer = torch.optim.AdamW(classifier.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=STEPS)
    for batch in torch.randint(bundled, len(images), (STEPS, BATCH_SIZE)):
        down, right = torch.randint(-1, 2, (2,)).tolist()
        shifted = images[batch].roll((down, right), dims=(2, 3))
        optimizer.zero_grad()
        cross_entropy(classifier(shifted), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        correct = classifier(images[:bundled]).argmax(1) == labels[:bundled]
    print(f"Accuracy on the bundled digits: {correct.float().mean():.2%}")
    torch.save(classifier.state_dict(), ASSETS / "classifier.pt")
