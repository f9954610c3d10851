"""Read the tables of a study's Markdown report."""

import re


class ReportTables:
    def __init__(self, text):
        self._tables = {}
        for section in text.split("\n## ")[1:]:
            title, *lines = section.splitlines()
            rows = [
                [cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| ")
            ]
            self._tables[title] = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]

    def get_row(self, title_prefix, *leading_cells):
        """Map each header to the first number in its cell, for the only row that starts with these cells."""
        [table] = [rows for title, rows in self._tables.items() if title.startswith(title_prefix)]
        [row] = [row for row in table if tuple(row.values())[: len(leading_cells)] == leading_cells]
        matches = {header: re.match(r"[-+]?[\d.]+", cell) for header, cell in row.items()}
        return {header: float(match[0]) for header, match in matches.items() if match}
