"""From a solution to a certificate, a result and a comparison of results."""
