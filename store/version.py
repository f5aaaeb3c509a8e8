"""The release number. It is here because every other folder may import this one."""

VERSION = "0.2.0"
