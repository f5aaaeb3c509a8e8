"""The multi-label CNN of the ImageCLEF 2020 entry from SSN College of Engineering."""
