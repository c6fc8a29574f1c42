"""Lecture decks and quiz banks, made from outlines and the chapters. See book/instructors.md."""
