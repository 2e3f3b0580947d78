"""Helpers that know nothing of SVMs: arrays, argument checks, threads, atomic writes and progress."""
