"""From a data file to features and a target."""
