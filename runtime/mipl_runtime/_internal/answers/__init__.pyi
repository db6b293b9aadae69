from .answering import Answers, Predict, Source, answer, deciding_attention, join_answers
from .columns import ByClass, Choices, Table, Values, Words, constant
from .output_files import check_output, csv_header, terminal_table, write_csv, write_results
from .table import tabulate

__all__ = [
    "Answers",
    "ByClass",
    "Choices",
    "Predict",
    "Source",
    "Table",
    "Values",
    "Words",
    "answer",
    "check_output",
    "constant",
    "csv_header",
    "deciding_attention",
    "join_answers",
    "tabulate",
    "terminal_table",
    "write_csv",
    "write_results",
]
