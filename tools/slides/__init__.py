"""Lecture decks and quiz banks, made from the outlines and the chapters. See book/lectures.md."""
