"""The parts of DICOM: parsing, stored values, grey levels, slice positions and segmentations."""
