"""From a rule to its template: the rule runs once, on symbolic indices."""
