"""Search for u0 with keras-tuner's chief and two workers, all started here on loopback."""

import argparse
import json
import os
import shutil

import keras_tuner

import keras_contrast as kc
from keras_contrast import scripts


def work(args: argparse.Namespace) -> None:
    patches = kc.data.extract_patches(scripts.photographs(args), 14, args.patches, args.seed)
    whitening = kc.layers.Whitening(49, remove_dc=True)
    whitening.adapt(patches)

    def build(u0: float) -> kc.models.ContrastiveNoise:
        g = kc.layers.SymmetricLogistic(u0)
        return kc.models.ContrastiveNoise(nonlinearity=g, whitening=whitening, seed=args.seed)

    hypermodel = kc.tuning.ContrastiveNoiseHyperModel(build)
    tuner = keras_tuner.RandomSearch(
        hypermodel,
        hypermodel.objective,
        args.trials,
        seed=args.seed + 1,  # keras-tuner takes 0 for no seed.
        directory=args.output,
        project_name="trials",
    )
    # On the chief this serves trials until the workers have finished them.
    tuner.search(patches, epochs=args.epochs, batch_size=1000, validation_split=0.2, verbose=2)
    if os.environ["KERASTUNER_TUNER_ID"] == "chief":
        values, errors = kc.tuning.trial_scores(tuner, "u0")
        if not len(values):
            raise RuntimeError("Every trial of the search failed.")
        print(f"{len(values)} of {len(tuner.oracle.trials)} trials succeeded.")
        print(f"They span u0 from {values[0]:.3g} to {values[-1]:.3g}, of 1 to 16.")
        (args.output / "errors.json").write_text(json.dumps(dict(zip(values, errors, strict=True))))
        figure = kc.plots.search_curve(values, errors, xlabel="u0", ylabel="Validation error")
        figure.savefig(args.output / "search.png")


def role(index: int, ports: list[int]) -> dict[str, str]:
    return {
        "KERASTUNER_TUNER_ID": ("chief", "tuner0", "tuner1")[index],
        "KERASTUNER_ORACLE_IP": "127.0.0.1",
        "KERASTUNER_ORACLE_PORT": str(ports[0]),
    }


def launch(args: argparse.Namespace) -> None:
    if args.overwrite and (args.output / "trials").exists():
        shutil.rmtree(args.output / "trials")
    scripts.run_copies(args, 3, role)


if __name__ == "__main__":
    parser = scripts.parser(__doc__, epochs=10, data="scikit-image's photographs")
    parser.add_argument("--patches", type=scripts.positive, default=40_000)
    parser.add_argument("--trials", type=scripts.positive, default=4)
    scripts.run(work if "KERASTUNER_TUNER_ID" in os.environ else launch, parser)
