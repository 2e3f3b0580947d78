"""From a program to an equivalent one, with the way back from its solutions."""
