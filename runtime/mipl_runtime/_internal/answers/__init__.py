"""What is said about each bag: columns, output files and pictures."""

from mipl_runtime._internal.answers.answering import Answers, answer, join_answers
from mipl_runtime._internal.answers.heat_maps import HeatMaps, file_stem
from mipl_runtime._internal.answers.output_files import check_output, terminal_table, write_csv, write_results

__all__ = [
    "Answers",
    "HeatMaps",
    "answer",
    "check_output",
    "file_stem",
    "join_answers",
    "terminal_table",
    "write_csv",
    "write_results",
]
