"""The one reader of users' tables, and writers that keep users' text as text."""
