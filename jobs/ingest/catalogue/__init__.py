"""Turning a source into rows of the catalogue, and keeping those rows up to date."""

from typing import Any

Row = dict[str, Any]
