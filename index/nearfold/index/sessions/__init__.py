"""Feedback sessions: rounds of marks, and the pages that answer them."""
