"""Let Optuna find the most accurate small CNN for handwritten digits within a latency limit.

A candidate is trained only if it is predicted to be fast enough. It needs Optuna 5 and PyTorch.
"""

import argparse
import sys

import optuna
import torch
from sklearn.datasets import load_digits
from torch import nn

import latpred

SHAPES = {"image": (1, 1, 8, 8)}
_TRAINING_IMAGES, _BATCH = 1400, 50


def build(trial: optuna.trial.BaseTrial) -> nn.Module:
    layers, channels = list[nn.Module](), 1
    for index in range(trial.suggest_int("layers", 1, 4)):
        width = trial.suggest_int(f"width_{index}", 8, 64, step=8)
        kernel = trial.suggest_int(f"kernel_{index}", 1, 5, step=2)
        conv = nn.Conv2d(channels, width, kernel, padding=kernel // 2, bias=False)
        layers += [conv, nn.BatchNorm2d(width), nn.ReLU()]
        channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


def accuracy_after_training(module: nn.Module, epochs: int) -> float:
    """On images that it was not trained on."""
    pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
    images = pixels.float().view(-1, 1, 8, 8) / 16
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(epochs):
        for batch in torch.randperm(_TRAINING_IMAGES).chunk(_TRAINING_IMAGES // _BATCH):
            optimiser.zero_grad()
            torch.autograd.backward(
                nn.functional.cross_entropy(module(images[batch]), digits[batch])
            )
            optimiser.step()
    with torch.no_grad():
        answers = module.eval()(images[_TRAINING_IMAGES:]).argmax(1)
    return float((answers == digits[_TRAINING_IMAGES:]).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="pi4")
    parser.add_argument("--limit-ms", type=float, default=0.5)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()

    def objective(trial: optuna.Trial) -> float:
        module = build(trial)
        prediction = latpred.predict(module, arguments.device, shapes=SHAPES)
        # The top of the interval, so that the limit is likely to hold on the device too.
        excess_ms = prediction.interval_ms[1] - arguments.limit_ms
        trial.set_constraint("latency", excess_ms)  # from which the sampler learns the limit
        if excess_ms > 0:
            raise optuna.TrialPruned
        return accuracy_after_training(module, arguments.epochs)

    torch.manual_seed(0)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    try:
        study.optimize(objective, n_trials=arguments.trials)
    except latpred.LatpredError as error:
        sys.exit(str(error))
    trained = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    print(
        f"Trained {len(trained)} of {arguments.trials} candidates. "
        f"The others may take over {arguments.limit_ms:g} ms."
    )
    if not trained:
        sys.exit("Raise --limit-ms or --trials.")
    print(f"The best gets {study.best_value:.1%} of the digits right: {study.best_params}")
    print(latpred.predict(build(study.best_trial), arguments.device, shapes=SHAPES))


if __name__ == "__main__":
    main()
