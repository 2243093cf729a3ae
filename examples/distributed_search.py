"""Search for u0 with keras-tuner's chief and two workers, all started here on loopback."""

import argparse
import json
import os
import shutil

import common
import keras_tuner
import processes
import tune_u0

import keras_contrast as kc


def work(args: argparse.Namespace) -> None:
    patches, build = tune_u0.problem(args, common.photographs(args.data))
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


def launch(args: argparse.Namespace) -> None:
    if args.overwrite and (args.output / "trials").exists():
        shutil.rmtree(args.output / "trials")
    (port,) = processes.free_ports(1)
    chief = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(port)}
    names = ("chief", "tuner0", "tuner1")
    processes.run_copies(args, [chief | {"KERASTUNER_TUNER_ID": name} for name in names])


if __name__ == "__main__":
    parser = common.parser(__doc__, epochs=10, data="scikit-image's photographs")
    parser.add_argument("--patches", type=common.positive, default=40_000)
    parser.add_argument("--trials", type=common.positive, default=4)
    common.run(work if "KERASTUNER_TUNER_ID" in os.environ else launch, parser)
