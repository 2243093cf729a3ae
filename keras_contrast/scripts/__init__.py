"""What the example scripts share, so that each runs when it is copied alone.

`parser` makes the usual flags, and `run` calls a script's `main` with them. The other functions
take those parsed flags as `args`.
"""

from keras_contrast.scripts._command_line import parser, positive, run
from keras_contrast.scripts._loading import labelled, loading, photographs
from keras_contrast.scripts._processes import run_copies
from keras_contrast.scripts._recognition import (
    recognition_parser,
    refuse_idle_flags,
    report_recognizer,
)
from keras_contrast.scripts._searches import report_search, resumes_search_with, search_parser

__all__ = [
    "labelled",
    "loading",
    "parser",
    "photographs",
    "positive",
    "recognition_parser",
    "refuse_idle_flags",
    "report_recognizer",
    "report_search",
    "resumes_search_with",
    "run",
    "run_copies",
    "search_parser",
]
