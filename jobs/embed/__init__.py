"""The embed job: plan what is missing, compute it, and commit as it goes."""
