"""From comparison scores to error rates and fairness measures, for one model."""
