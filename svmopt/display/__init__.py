"""Models as mathematics, and results as tables and figures. All is read from the model as it stands now."""
