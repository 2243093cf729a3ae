"""Trials of the claims of Jarrett et al., each under the conditions in which it could show."""

from claims import few_labels, label_term, state_penalty
from parts import records

TRIALS = {"few-labels": few_labels, "state-penalty": state_penalty, "label-term": label_term}

if __name__ == "__main__":
    parser = records.parser(__doc__)
    parser.add_argument("data", help="Caltech-101 for the label term, CIFAR-10 for the others")
    parser.add_argument("--trial", choices=TRIALS, default="few-labels")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    TRIALS[args.trial].run(args)
