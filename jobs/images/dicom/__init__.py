"""The inside of the DICOM format. Importing any of these imports pydicom."""
