"""From a model to another model: its dual, or its kernel form."""
