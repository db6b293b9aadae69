from .cohort import Section, check_report, cohort_parts, write_cohort_report
from .page import (
    Heading,
    Paragraph,
    Part,
    Tabular,
    companion_files,
    confusion_table,
    csv_bytes,
    drawing,
    picture,
    render_page,
    under,
)

__all__ = [
    "Heading",
    "Paragraph",
    "Part",
    "Section",
    "Tabular",
    "check_report",
    "cohort_parts",
    "companion_files",
    "confusion_table",
    "csv_bytes",
    "drawing",
    "picture",
    "render_page",
    "under",
    "write_cohort_report",
]
