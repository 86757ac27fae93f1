"""Training, evaluation, the sensitivity test, reports and simulated cohorts."""
