"""From engines to answers: estimates, studies, their storage, and tuning."""
