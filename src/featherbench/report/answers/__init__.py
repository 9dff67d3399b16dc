"""The answers that open the report, worded from the findings."""
