"""The questions that open the report, each with a conclusion worded from the findings."""
