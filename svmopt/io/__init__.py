"""Data files, saved models and exports."""
