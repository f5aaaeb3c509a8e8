"""NIfTI volumes and masks. nibabel reads their headers."""
